"""Clauses for what a request asks in plain terms: a platform, software, a size, a universe."""

from collections.abc import Iterator, Mapping

from infoprovider.formats import wording
from infoprovider.platforms import arch_clause, either, normal_arch, normal_os_family, os_family_clause
from jobmanagers.condor.commands import Universe
from jobmanagers.condor.expressions import string
from jobmanagers.condor.pool_view import PoolView
from jobmanagers.condor.requirements import Clause
from jobmanagers.description import Resources, Software
from jobmanagers.faults import Cause, JobError, did_you_mean

_FAMILIES = {"linux", "macos", "windows"}
_ARCHITECTURES = {"x86_64", "i386", "arm64"}
_UNIVERSES = {
    Universe.JAVA: Clause("TARGET.HasJava", "the java universe"),
    Universe.PARALLEL: Clause("(TARGET.DedicatedScheduler isnt undefined)", "the parallel universe"),
    Universe.CONTAINER: Clause("TARGET.HasContainer", "the container universe"),
    Universe.DOCKER: Clause("TARGET.HasDocker", "the docker universe"),
}


def platform_clause(name: str, pool: PoolView) -> Clause:
    """For a published name, a release, a family, an architecture, or `family-architecture`."""
    word = name.lower()
    platforms = {each.platform for each in pool.classes}
    families = _FAMILIES | {platform.os_family for platform in platforms}
    arches = _ARCHITECTURES | {platform.arch for platform in platforms}
    family, _, arch = word.partition("-")
    if published := [clause for known, clause in pool.platforms.items() if word in (known, known.rpartition("-")[0])]:
        expression = either([f"({clause})" for clause in published])
    elif normal_os_family(word) in families and not arch:
        expression = os_family_clause(normal_os_family(word))
    elif normal_arch(word) in arches:
        expression = arch_clause(normal_arch(word))
    elif normal_os_family(family) in families and normal_arch(arch) in arches:
        expression = f"{os_family_clause(normal_os_family(family))} && {arch_clause(normal_arch(arch))}"
    elif not pool.platforms:
        message = f"platform {name}: the pool's platforms are not known just now; try later, or name a family"
        raise JobError(Cause.UNAVAILABLE, message, "platform")
    else:
        offered = sorted(pool.platforms)
        message = f"platform {name} is not in this pool, which has {', '.join(offered)}"
        raise JobError(Cause.NO_MACHINE, message + did_you_mean(word, [*offered, *families, *arches]), "platform")
    return Clause(f"({expression})", f"platform {name}")


def software_clause(wanted: Software, attributes: Mapping[str, str]) -> Clause:
    """`attributes` are the startd attributes that the site keeps each package's version in."""
    attribute = next((attributes[name] for name in attributes if name.lower() == wanted.name.lower()), None)
    if attribute is None:
        message = f"software {wanted.name} is not published by this site, which has {', '.join(attributes) or 'none'}"
        raise JobError(Cause.NO_MACHINE, message + did_you_mean(wanted.name, attributes), "software")
    value = f"TARGET.{attribute}"
    tests = [f"{value} isnt undefined", f"!isBoolean({value})" if wanted.versions else f"{value} isnt false"]
    tests += [f"versioncmp(string({value}), {string(version)}) {operator} 0" for operator, version in wanted.versions]
    versions = ",".join(map("".join, wanted.versions))
    return Clause(f"({' && '.join(tests)})", f"software {wanted.name}{versions}")


def universe_clauses(universe: Universe) -> Iterator[Clause]:
    if universe in _UNIVERSES:
        yield _UNIVERSES[universe]


def size_clauses(resources: Resources) -> Iterator[Clause]:
    """HTCondor adds the like itself, but not for a resource that the requirements mention."""
    if resources.cores > 1:
        yield Clause(f"(TARGET.Cpus >= {resources.cores})", f"asking for {resources.cores} cores")
    if resources.memory:
        yield Clause(f"(TARGET.Memory >= {resources.memory})", f"asking for {wording.memory(resources.memory)}")
    if resources.gpus:
        yield Clause(f"(TARGET.GPUs >= {resources.gpus})", f"asking for {wording.count(resources.gpus, 'GPU')}")
    if resources.whole_machine:
        yield Clause("(TARGET.Cpus >= TARGET.TotalCpus)", "asking for a whole machine in one slot")
