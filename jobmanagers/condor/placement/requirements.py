"""The rewrite: where a job may run, and whether its files travel with it.

| The request                              | Where the job may run                                                 |
|------------------------------------------|-----------------------------------------------------------------------|
| says nothing                             | machines with the default Arch, OpSys and FileSystemDomain            |
| has `requirements`                       | where they say, with files transferred if needed. The default OpSys   |
|                                          | applies if they name no system, and the default Arch if they name no  |
|                                          | architecture, but only to machines with the default system            |
| has `should_transfer_files YES`          | any file system domain                                                |
| has `condor_os`, `condor_arch`, platform | any of the listed values, with files transferred if needed            |
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from infoprovider.model.platforms import either, synonyms
from infoprovider.model.site import DefaultTarget
from jobmanagers.condor.expressions import JobAd, conjuncts, rules_out, string
from jobmanagers.condor.options.parsing import TransferMode

# What counts as naming a system is what condor_submit takes for it.
_SYSTEM = {"opsys", "opsysandver", "opsysname", "opsyslongname", "opsysshortname", "opsyslegacy"}
_ARCHITECTURE = {"arch"}


class Origin(IntEnum):
    """In the order in which clauses are held against a machine."""

    REQUEST = auto()
    SITE = auto()
    DEFAULT = auto()


class Relaxation(Enum):
    """How a request that no machine suits might give way on a clause."""

    NOT = auto()
    ELSEWHERE = auto()  # by naming another platform
    LESS = auto()  # by taking another size or version


@dataclass(frozen=True)
class Clause:
    expression: str
    meaning: str  # ends the sentence "... excludes 3 machines"
    origin: Origin = Origin.REQUEST
    relaxation: Relaxation = Relaxation.NOT
    if_deciding: str = ""  # advice for when it excludes the last of the machines
    if_nowhere: str = ""  # advice for when no machine at all satisfies it


@dataclass(frozen=True)
class PlacementRequest:
    """What a request says of where it is to run."""

    requirements: str = ""
    transfer: TransferMode | None = None
    opsys: Sequence[str] = ()
    arch: Sequence[str] = ()
    platforms: Sequence[Clause] = ()  # alternatives
    default_platforms: Sequence[Clause] = ()  # its queue's, for when it names no system itself
    any_domain: bool = False  # asks for something, such as software, that may be found only in another domain


@dataclass(frozen=True)
class Rewrite:
    clauses: tuple[Clause, ...]
    transfer: TransferMode
    stays_home: bool  # every machine that it may run on shares the head node's files


def rewrite(wanted: PlacementRequest, default: DefaultTarget, home_domain: str, job: JobAd) -> Rewrite:
    own = [Clause(f"({part})", f"the requirement {part}") for part in conjuncts(wanted.requirements) if part]
    named = _named(own, job)
    clauses = list(own)
    if wanted.opsys:
        clauses.append(_one_of("OpSys", wanted.opsys, "condor_os", Origin.REQUEST))
    if wanted.arch:
        clauses.append(_one_of("Arch", wanted.arch, "condor_arch", Origin.REQUEST))
    platforms = wanted.platforms
    if not (platforms or named & _SYSTEM):
        platforms = wanted.default_platforms
    if platforms:
        alternatives = [_all_of([each, *_defaults([*clauses, each], default, job)]) for each in platforms]
        meaning = " or ".join(each.meaning for each in platforms)
        clauses.append(Clause(either(alternatives), meaning, relaxation=Relaxation.ELSEWHERE))
    chose = bool(clauses) or wanted.any_domain
    clauses += _defaults(clauses, default, job)

    if wanted.transfer is TransferMode.NO:
        domain = None if "filesystemdomain" in named else home_domain
    else:
        domain = None if chose or wanted.transfer else default.filesystem_domain
    if domain and wanted.transfer is TransferMode.NO:
        at_home = _one_of("FileSystemDomain", [domain], "keeping to the head node's file system domain")
        advice = "Allow file transfer: leave out should_transfer_files NO"
        clauses.append(replace(at_home, relaxation=Relaxation.NOT, if_deciding=advice))
    elif domain:
        clauses.append(_one_of("FileSystemDomain", [domain], "the default file system domain"))
    stays_home = domain == home_domain
    return Rewrite(
        tuple(clauses), wanted.transfer or (TransferMode.NO if stays_home else TransferMode.IF_NEEDED), stays_home
    )


def _defaults(clauses: Sequence[Clause], default: DefaultTarget, job: JobAd) -> list[Clause]:
    """What the clauses leave unsaid. Both must be named, or condor_submit adds the head node's own."""
    named = _named(clauses, job)
    system = _one_of("OpSys", default.opsys, "the default system")
    arch = _one_of("Arch", default.arch, "the default architecture")
    if not named & _SYSTEM:
        return [system] if named & _ARCHITECTURE else [system, arch]
    if named & _ARCHITECTURE:
        return []
    if all(rules_out(_all_of(clauses), OpSys=opsys) for opsys in default.opsys):
        return [Clause("(TARGET.Arch isnt undefined)", "any architecture", Origin.DEFAULT)]
    return [Clause(f"(!{system.expression} || {arch.expression})", arch.meaning, Origin.DEFAULT, Relaxation.ELSEWHERE)]


def _named(clauses: Sequence[Clause], job: JobAd) -> set[str]:
    return {name for clause in clauses for name in job.machine_attributes(clause.expression)}


def _all_of(clauses: Sequence[Clause]) -> str:
    return f"({' && '.join(clause.expression for clause in clauses)})"


def _one_of(attribute: str, values: Sequence[str], meaning: str, origin: Origin = Origin.DEFAULT) -> Clause:
    spellings = synonyms(values) if origin is Origin.REQUEST else values
    tests = " || ".join(f"TARGET.{attribute} == {string(value)}" for value in spellings)
    return Clause(f"({tests})", f"{meaning} ({' or '.join(values)})", origin, Relaxation.ELSEWHERE)
