"""Turn a job description into a plan: where in this site's pool the job may run, and how its files get there."""

from dataclasses import dataclass, field, replace

from infoprovider.model.platforms import HeadNode
from jobmanagers.condor import expressions
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.options import commands, site_attributes
from jobmanagers.condor.options.commands import refusal
from jobmanagers.condor.options.parsing import CondorOptions, TransferMode, parse_options
from jobmanagers.condor.placement import needs
from jobmanagers.condor.placement.clauses import Clause, Origin
from jobmanagers.condor.placement.requirements import rewrite
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.pool_view import PoolView


@dataclass(frozen=True)
class Plan:
    """Where a job may run and how its files travel. With the job, this is all that a submit description needs."""

    options: CondorOptions
    clauses: tuple[Clause, ...]
    resource_clauses: tuple[Clause, ...]  # more requirements, which the gateway's view of the pool cannot judge
    transfer: TransferMode
    home_domain: str  # the head node's file system domain
    stays_in_home_domain: bool  # every machine that the job may run on is in that domain
    shares_files: str  # the test for a machine on which the job can use the head node's files
    ad: JobAd = field(compare=False)
    # `Admission.check` sets these two, from the machines that suit the job.
    default_memory: int | None = None  # the MiB to request for a job that names no memory
    preference: str = ""  # a clause for the machines that the job tries first

    @property
    def requirements(self) -> str:
        return " && ".join(clause.for_schedd or clause.expression for clause in (*self.clauses, *self.resource_clauses))


class Planner:
    """Plans the jobs of one account, with the site's settings."""

    def __init__(
        self,
        settings: CondorSettings,
        software: dict[str, str],
        head_node: HeadNode,
        account: str,
        uid_domain: str = "",
    ) -> None:
        self._settings = settings
        self._site_allows = commands.allowed_by_site(settings.allow_submit)
        self._same_account = f"TARGET.UidDomain == {expressions.string(uid_domain)}" if uid_domain else "true"
        self._software = software
        self._domain = head_node.filesystem_domain
        self._default = settings.overrides.applied_to(head_node)
        self._account = account
        self._site_clauses = _site_clauses(settings)
        # A name without TARGET. is looked up in the job first, so a job that defined it would escape the site's clause.
        ad = JobAd({})
        self._site_names = {name for clause in self._site_clauses for name in ad.machine_attributes(clause.expression)}

    def plan(self, job: JobDescription, pool: PoolView) -> Plan:
        """Plan the job. Raises `JobError` for a bad option, or for a platform or software that the site lacks."""
        options = self._options(job)
        custom = {key[1:]: value for key, value in options.passed_on.items() if key.startswith("+")}
        ad = JobAd({"FileSystemDomain": expressions.string(self._domain)} | custom | self._identity(job, options))
        rewritten, stays_in_home_domain = rewrite(job, options, ad, pool, self._default, self._domain)
        if self._settings.always_transfer and options.transfer is TransferMode.NO:
            raise refusal("should_transfer_files", "this site's machines do not share the head node's files")
        clauses = [*self._site_clauses, *rewritten]
        for software in job.placement.software:
            clauses += needs.software_clauses(software, self._software)
        clauses += needs.script_clauses(job, options.universe)
        clauses += [*needs.universe_clauses(options.universe), *needs.size_clauses(job.resources)]
        resource_clauses = list(needs.resource_clauses(options.passed_on, job.resources))
        if options.transfer is TransferMode.NO and pool.has_other_uid_domain:
            meaning = "running in its own account, with no file transfer"
            resource_clauses.append(Clause(f"({self._same_account})", meaning))
        shares_files = f"TARGET.FileSystemDomain == MY.FileSystemDomain && {self._same_account}"
        transfer = self._transfer(options, pool, stays_in_home_domain)
        if job.manager_copies_inputs:
            # Where the files are shared, the wrapper makes the copies. A task with no wrapper needs a transfer.
            shares_files += f" && {needs.ON_UNIX}"
            if not options.universe.is_native:
                transfer = TransferMode.YES
            elif transfer is TransferMode.NO:
                transfer = TransferMode.IF_NEEDED
        return Plan(
            options=options,
            clauses=tuple(clauses),
            resource_clauses=tuple(resource_clauses),
            transfer=transfer,
            home_domain=self._domain,
            stays_in_home_domain=stays_in_home_domain,
            shares_files="false" if self._settings.always_transfer else shares_files,
            ad=ad,
        )

    def _options(self, job: JobDescription) -> CondorOptions:
        """Check that the site allows each of the job's `condorsubmit` keys, and parse the values."""
        for key in commands.submit_pairs(job):
            if key.startswith("+") and key[1:].lower() in self._site_names:
                raise refusal(key, "this attribute is reserved, because the site's own requirements use it")
            commands.check_allowed(key, self._site_allows)
        options = parse_options(job)
        options = replace(options, passed_on=site_attributes.with_policy(options.passed_on, job))
        if "accounting_group" in options.passed_on and "accounting_group_user" not in options.passed_on:
            # condor_submit fills the user in, and the bindings do not.
            return replace(options, passed_on={**options.passed_on, "accounting_group_user": self._account})
        return options

    def _identity(self, job: JobDescription, options: CondorOptions) -> dict[str, str]:
        """Return only those of the owner's attributes that requirements use, so that owners share cached matches."""
        used = f"{self._settings.requirements} {options.requirements}".lower()
        if not used.strip():
            return {}
        attributes = site_attributes.expected_attributes(job)
        return {name: value for name, value in attributes.items() if name.lower() in used}

    def _transfer(self, options: CondorOptions, pool: PoolView, stays_in_home_domain: bool) -> TransferMode:
        """Choose whether the job's files are transferred."""
        if self._settings.always_transfer:
            return TransferMode.YES
        if options.transfer:
            return options.transfer
        # A job that says how its files are transferred, or that runs in a container, needs them transferred.
        if options.universe.is_container or options.passed_on.keys() & commands.FILE_TRANSFER:
            return TransferMode.YES
        # In another UID domain the job runs as another user, who cannot open the files of the job's account.
        return TransferMode.NO if stays_in_home_domain and not pool.has_other_uid_domain else TransferMode.IF_NEEDED


def _site_clauses(settings: CondorSettings) -> list[Clause]:
    """Return the site's own `[condor] requirements` as a clause, if it has any."""
    if not settings.requirements:
        return []
    try:
        expression = expressions.qualify_machine_names(expressions.parse(settings.requirements))
    except ValueError as error:
        raise JobError(Cause.UNAVAILABLE, f"the site's [condor] requirements: {error}") from None
    return [Clause(f"({expression})", f"the site's requirement {expression}", Origin.SITE)]
