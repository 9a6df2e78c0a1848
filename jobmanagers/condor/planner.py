"""From a job description to where it may run in this site's pool."""

from dataclasses import dataclass, field

from infoprovider.platforms import HeadNode
from jobmanagers.condor import commands, expressions, needs
from jobmanagers.condor.commands import Universe, refusal
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.pool_view import PoolView
from jobmanagers.condor.requirements import Clause, Origin, Transfer, Wishes, rewrite
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError

_LONGEST_HINT = 200
_TRANSFER_WORDS = {"true": Transfer.YES, "false": Transfer.NO} | {each.lower(): each for each in Transfer}


@dataclass(frozen=True)
class Plan:
    universe: Universe
    clauses: tuple[Clause, ...]
    transfer: Transfer
    home_domain: str
    stays_home: bool
    sends_executable: bool  # it is a file of the head node's, rather than one that only the machine has
    passed_on: dict[str, str]  # the request's other `condorsubmit` pairs, checked
    ad: JobAd = field(compare=False)

    @property
    def requirements(self) -> str:
        return " && ".join(clause.expression for clause in self.clauses)


class Planner:
    def __init__(self, settings: CondorSettings, software: dict[str, str], head_node: HeadNode, account: str) -> None:
        self._settings = settings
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
        custom = {key[1:]: value for key, value in given.items() if key.startswith("+")}
        ad = JobAd({"FileSystemDomain": expressions.string(self._domain)} | custom)
        wishes = Wishes(
            requirements=given.pop("requirements", ""),
            transfer=_transfer(given.pop("should_transfer_files", None)),
            opsys=job.placement.opsys,
            arch=job.placement.arch,
            platforms=[needs.platform_clause(name, pool) for name in job.placement.platforms],
            roams=bool(job.placement.software or job.resources.gpus),
        )
        where = rewrite(wishes, self._default, self._domain, ad)
        clauses = (
            *self._site_clauses,
            *where.clauses,
            *(clause for each in job.placement.software for clause in needs.software_clauses(each, self._software)),
            *needs.universe_clauses(universe),
            *needs.size_clauses(job.resources),
        )
        in_image = universe in (Universe.CONTAINER, Universe.DOCKER)
        # To say how files are transferred, or to run in a container, is to need them transferred.
        needs_transfer = (in_image or given.keys() & commands.FILE_TRANSFER) and not wishes.transfer
        return Plan(
            universe=universe,
            clauses=clauses,
            transfer=Transfer.YES if needs_transfer else where.transfer,
            home_domain=self._domain,
            stays_home=where.stays_home,
            sends_executable=commands.flag(given, "transfer_executable", default=not in_image),
            passed_on=given,
            ad=ad,
        )

    def _checked(self, key: str, value: str) -> str:
        commands.check_allowed(key, value, self._account, self._settings.allow_submit)
        if key.startswith("+") and key[1:].lower() in self._site_names:
            raise refusal(key, "this attribute is reserved, because the site's own requirements use it")
        if key == "hold":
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


def _transfer(word: str | None) -> Transfer | None:
    if word is not None and word.lower() not in _TRANSFER_WORDS:
        raise refusal("should_transfer_files", f"{word!r} is not YES, NO or IF_NEEDED")
    return None if word is None else _TRANSFER_WORDS[word.lower()]
