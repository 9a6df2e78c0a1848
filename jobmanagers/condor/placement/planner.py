"""From a job description to where it may run in this site's pool."""

from dataclasses import dataclass, field

from infoprovider.model.platforms import HeadNode
from jobmanagers.condor import expressions
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.options import commands
from jobmanagers.condor.options.commands import Universe, refusal
from jobmanagers.condor.placement import needs
from jobmanagers.condor.placement.requirements import Clause, Origin, PlacementRequest, TransferMode, rewrite
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError
from jobmanagers.pool_view import PoolView

CHECKPOINT_EXIT_CODE = 85
_LONGEST_HINT = 200
_TRANSFER_WORDS = {"true": TransferMode.YES, "false": TransferMode.NO} | {each.lower(): each for each in TransferMode}


@dataclass(frozen=True)
class Plan:
    universe: Universe
    clauses: tuple[Clause, ...]
    transfer: TransferMode
    home_domain: str
    stays_home: bool
    at_home: str  # the test for a machine on which the job can use the head node's files
    sends_executable: bool  # it is a file of the head node's, rather than one that only the machine has
    passed_on: dict[str, str]  # the request's other `condorsubmit` pairs, checked
    resource_clauses: tuple[Clause, ...]  # the gateway's view of the pool cannot judge these
    ad: JobAd = field(compare=False)

    @property
    def requirements(self) -> str:
        return " && ".join(clause.expression for clause in (*self.clauses, *self.resource_clauses))


class Planner:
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
        self._site_clauses = site_clauses(settings)
        # A name without TARGET. is looked up in the job first, so defining it there would lift the site's clause.
        self._site_names = {
            name for each in self._site_clauses for name in JobAd({}).machine_attributes(each.expression)
        }

    def plan(self, job: JobDescription, pool: PoolView) -> Plan:
        given = {key: self._checked(key, value) for key, value in commands.commands(job).items()}
        if key := expressions.overgrown({key: given[key] for key in given if commands.is_expression(key)}):
            most = expressions.MAX_OPERATORS
            raise refusal(key, f"it uses itself, or has over {most} operators with the attributes that it uses")
        universe = commands.universe(job)
        given.pop("universe", None)
        if job.job_type is JobType.CONDOR:
            given.setdefault("checkpoint_exit_code", str(CHECKPOINT_EXIT_CODE))
        if "accounting_group" in given:
            # condor_submit fills the user in, and the bindings do not.
            given.setdefault("accounting_group_user", self._account)
        custom = {key[1:]: value for key, value in given.items() if key.startswith("+")}
        ad = JobAd({"FileSystemDomain": expressions.string(self._domain)} | custom)
        wanted = PlacementRequest(
            requirements=given.pop("requirements", ""),
            transfer=_transfer(given.pop("should_transfer_files", None)),
            opsys=job.placement.opsys,
            arch=job.placement.arch,
            platforms=[needs.platform_clause(name, pool) for name in job.placement.platforms],
            default_platforms=[needs.platform_clause(name, pool) for name in job.placement.default_platforms],
            any_domain=bool(job.placement.software or job.resources.gpus),
        )
        if self._settings.always_transfer and wanted.transfer is TransferMode.NO:
            raise refusal("should_transfer_files", "this site's machines do not share the head node's files")
        where = rewrite(wanted, self._default, self._domain, ad)
        clauses = (
            *self._site_clauses,
            *where.clauses,
            *(clause for each in job.placement.software for clause in needs.software_clauses(each, self._software)),
            *needs.universe_clauses(universe),
            *needs.size_clauses(job.resources),
        )
        resource_clauses = tuple(needs.resource_clauses(given, job.resources.gpus))
        if wanted.transfer is TransferMode.NO and pool.has_other_uid_domain:
            resource_clauses += (
                Clause(f"({self._same_account})", "running in its own account, with no file transfer"),
            )
        in_image = universe in (Universe.CONTAINER, Universe.DOCKER)
        transfer = where.transfer
        # To say how files are transferred, or to run in a container, is to need them transferred.
        if self._settings.always_transfer or (
            not wanted.transfer and (in_image or given.keys() & commands.FILE_TRANSFER)
        ):
            transfer = TransferMode.YES
        elif not wanted.transfer and pool.has_other_uid_domain:
            # There the job runs as another user, who cannot open its account's files.
            transfer = TransferMode.IF_NEEDED
        at_home = f"TARGET.FileSystemDomain == MY.FileSystemDomain && {self._same_account}"
        return Plan(
            universe=universe,
            clauses=clauses,
            transfer=transfer,
            home_domain=self._domain,
            stays_home=where.stays_home,
            at_home="false" if self._settings.always_transfer else at_home,
            sends_executable=commands.flag(
                given, "transfer_executable", default=not (in_image or job.machine_has_executable)
            ),
            passed_on=given,
            resource_clauses=resource_clauses,
            ad=ad,
        )

    def _checked(self, key: str, value: str) -> str:
        if key.startswith("+") and key[1:].lower() in self._site_names:
            raise refusal(key, "this attribute is reserved, because the site's own requirements use it")
        commands.check_allowed(key, self._site_allows)
        if key in ("hold", "preserve_relative_paths"):
            commands.flag({key: value}, key, default=False)
        if not commands.is_expression(key):
            return value
        try:
            expression = expressions.parse(value)
        except ValueError as error:
            may_be_text = key.startswith("+") and expressions.is_plain(value) and len(value) < _LONGEST_HINT
            hint = f"""; text needs double quotes of its own, as in ('{key}' '"{value}"')""" if may_be_text else ""
            raise refusal(key, f"{error}{hint}") from None
        return expressions.about_the_machine(expression) if key in ("requirements", "rank") else expression


def site_clauses(settings: CondorSettings) -> list[Clause]:
    if not settings.requirements:
        return []
    try:
        expression = expressions.about_the_machine(expressions.parse(settings.requirements))
    except ValueError as error:
        raise JobError(Cause.UNAVAILABLE, f"the site's [condor] requirements: {error}") from None
    return [Clause(f"({expression})", f"the site's requirement {expression}", Origin.SITE)]


def _transfer(word: str | None) -> TransferMode | None:
    if word is not None and word.lower() not in _TRANSFER_WORDS:
        raise refusal("should_transfer_files", f"{word!r} is not YES, NO or IF_NEEDED")
    return None if word is None else _TRANSFER_WORDS[word.lower()]
