"""The rewrite: add the site's defaults to a job's requirements.

| The request                              | Where the job may run                                                 |
|------------------------------------------|-----------------------------------------------------------------------|
| says nothing                             | machines with the default Arch, OpSys and FileSystemDomain            |
| has `requirements`                       | where they say, with files transferred if needed. The default OpSys   |
|                                          | applies if they name no system, and the default Arch if they name no  |
|                                          | architecture, but only to machines with the default system            |
| has `should_transfer_files YES`          | any file system domain                                                |
| has `condor_os`, `condor_arch`, platform | any of the listed values, with files transferred if needed            |

The "home domain" is the head node's FileSystemDomain. Machines in it see the job's files without a transfer.
"""

from collections.abc import Sequence
from dataclasses import replace

from infoprovider.model.platforms import either, synonyms
from infoprovider.model.site import DefaultTarget
from jobmanagers.condor.expressions import JobAd, conjuncts, rules_out, string
from jobmanagers.condor.options.parsing import CondorOptions, TransferMode
from jobmanagers.condor.placement.clauses import Clause, Origin, Relaxation
from jobmanagers.condor.placement.needs import platform_clause
from jobmanagers.description import JobDescription
from jobmanagers.pool_view import PoolView

# Requirements name a system if they use one of these attributes. condor_submit has the same rule.
_SYSTEM = {"opsys", "opsysandver", "opsysname", "opsyslongname", "opsysshortname", "opsyslegacy"}


def rewrite(
    job: JobDescription, options: CondorOptions, ad: JobAd, pool: PoolView, default: DefaultTarget, home_domain: str
) -> tuple[list[Clause], bool]:
    """Apply the table above. Return the clauses, and whether they keep the job in the home domain."""
    wanted = job.placement
    clauses = [Clause(f"({part})", f"the requirement {part}") for part in conjuncts(options.requirements) if part]
    named = _named(clauses, ad)
    if wanted.opsys:
        clauses.append(_one_of("OpSys", wanted.opsys, "condor_os", Origin.REQUEST))
    if wanted.arch:
        clauses.append(_one_of("Arch", wanted.arch, "condor_arch", Origin.REQUEST))
    platforms = [platform_clause(name, pool) for name in wanted.platforms]
    queue_platforms = [platform_clause(name, pool) for name in wanted.default_platforms]
    if not (platforms or named & _SYSTEM):
        platforms = queue_platforms
    if platforms:
        alternatives = [_all_of([choice, *_defaults([*clauses, choice], default, ad)]) for choice in platforms]
        meaning = " or ".join(choice.meaning for choice in platforms)
        clauses.append(Clause(either(alternatives), meaning, relaxation=Relaxation.OTHER_PLATFORM))
    # Software and GPUs may be found only in another domain.
    any_domain = bool(clauses or wanted.software or job.resources.gpus or options.transfer)
    clauses += _defaults(clauses, default, ad)

    domain = None
    if options.transfer is TransferMode.NO and "filesystemdomain" not in named:
        domain = home_domain
        clause = _one_of("FileSystemDomain", [domain], "keeping to the head node's file system domain")
        advice = "Allow file transfer: leave out should_transfer_files NO"
        clauses.append(replace(clause, relaxation=Relaxation.NONE, advice_if_last=advice))
    elif default.filesystem_domain and not any_domain:
        domain = default.filesystem_domain
        clauses.append(_one_of("FileSystemDomain", [domain], "the default file system domain"))
    return clauses, domain == home_domain


def _defaults(clauses: Sequence[Clause], default: DefaultTarget, ad: JobAd) -> list[Clause]:
    """Return the default system and architecture clauses, where `clauses` name no system or no architecture.

    The final requirements must name both, or condor_submit adds those of the head node.
    """
    named = _named(clauses, ad)
    system = _one_of("OpSys", default.opsys, "the default system")
    arch = _one_of("Arch", default.arch, "the default architecture")
    if not named & _SYSTEM:
        return [system] if "arch" in named else [system, arch]
    if "arch" in named:
        return []
    if all(rules_out(_all_of(clauses), OpSys=opsys) for opsys in default.opsys):
        return [Clause("(TARGET.Arch isnt undefined)", "any architecture", Origin.DEFAULT)]
    return [replace(arch, expression=f"(!{system.expression} || {arch.expression})")]


def _named(clauses: Sequence[Clause], ad: JobAd) -> set[str]:
    """Return the machine attributes that the clauses use, in lower case."""
    return {name for clause in clauses for name in ad.machine_attributes(clause.expression)}


def _all_of(clauses: Sequence[Clause]) -> str:
    return f"({' && '.join(clause.expression for clause in clauses)})"


def _one_of(attribute: str, values: Sequence[str], meaning: str, origin: Origin = Origin.DEFAULT) -> Clause:
    """Return a clause for a machine attribute that must have one of the values. A user's values match synonyms too."""
    spellings = synonyms(values) if origin is Origin.REQUEST else values
    tests = " || ".join(f"TARGET.{attribute} == {string(value)}" for value in spellings)
    return Clause(f"({tests})", f"{meaning} ({' or '.join(values)})", origin, Relaxation.OTHER_PLATFORM)
