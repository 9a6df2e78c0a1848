"""Build the clauses for what a request asks for by name: a platform, software, a size, a universe."""

import re
from collections.abc import Iterator, Mapping

from infoprovider.formats import wording
from infoprovider.model.platform_names import ANY_PLATFORM, platform_requirements
from infoprovider.model.platforms import ARCHITECTURES, OS_FAMILIES
from jobmanagers.condor.expressions import string
from jobmanagers.condor.options.commands import GPU_PROPERTY, Universe
from jobmanagers.condor.placement.clauses import Clause, Relaxation
from jobmanagers.description import JobDescription, Resources, Software
from jobmanagers.faults import Cause, JobError, did_you_mean
from jobmanagers.pool_view import PoolView

ON_UNIX = 'substr(TARGET.OpSys, 0, 3) != "WIN"'
_NO_CONTAINER = "send the program itself, as a plain job"
# What a machine must have, and what to do in a pool where none has it.
_UNIVERSES = {
    Universe.JAVA: ("TARGET.HasJava", "send a Java runtime with a script that starts it, as a plain job"),
    Universe.PARALLEL: (
        "(TARGET.DedicatedScheduler isnt undefined)",
        "run the ranks on one machine, as a plain job with (cores=N)",
    ),
    Universe.CONTAINER: ("TARGET.HasContainer", _NO_CONTAINER),
    Universe.DOCKER: ("TARGET.HasDocker", f"try container_image, or {_NO_CONTAINER}"),
}


def platform_clause(name: str, pool: PoolView) -> Clause:
    """Return the clause for a platform name. Raises `JobError` if the name is unknown.

    The name is `any`, or one that `platform_names.select` takes.
    """
    if name.lower() == ANY_PLATFORM:
        return Clause("(TARGET.OpSys isnt undefined && TARGET.Arch isnt undefined)", "any platform")
    present = {kind.platform for kind in pool.classes}
    if expression := platform_requirements(name, present, pool.platforms):
        return Clause(f"({expression})", f"platform {name}")
    offered = sorted(pool.platforms)
    message = f"there is no platform {name}" + (f"; this pool has {', '.join(offered)}" if offered else "")
    suggestion = did_you_mean(name.lower(), [*offered, *OS_FAMILIES, *ARCHITECTURES])
    raise JobError(Cause.NO_MACHINE, message + suggestion, "platform")


def software_clauses(wanted: Software, attributes: Mapping[str, str]) -> Iterator[Clause]:
    """Yield the clauses for a software package and its version. Raises `JobError` if the site does not publish it.

    `attributes` gives, for each package, the startd attribute that holds its version.
    """
    attribute = next((attributes[name] for name in attributes if name.lower() == wanted.name.lower()), None)
    if attribute is None:
        message = f"software {wanted.name} is not published by this site, which has {', '.join(attributes) or 'none'}"
        raise JobError(Cause.NO_MACHINE, message + did_you_mean(wanted.name, attributes), "software")
    value = f"TARGET.{attribute}"
    meaning = f"software {wanted.name}"
    yield Clause(f"({value} isnt undefined && {value} isnt false)", meaning)
    if wanted.versions:
        tests = " && ".join(_version_test(value, *comparison) for comparison in wanted.versions)
        versions = ",".join(map("".join, wanted.versions))
        yield Clause(f"(!isBoolean({value}) && {tests})", meaning + versions, relaxation=Relaxation.LESS)


def _version_test(value: str, operator: str, version: str) -> str:
    # A real number becomes a string such as 9.140000000000000E+00, so it must be compared as a number.
    as_text = f"versioncmp(string({value}), {string(version)}) {operator} 0"
    is_number = re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", version)
    return f"(isReal({value}) ? {value} {operator} {float(version)} : {as_text})" if is_number else as_text


def universe_clauses(universe: Universe) -> Iterator[Clause]:
    """Yield the clause for a universe that only some machines offer."""
    if universe in _UNIVERSES:
        expression, instead = _UNIVERSES[universe]
        meaning = f"the {universe} universe"
        yield Clause(expression, meaning, advice_if_none=f"No machine offers {meaning}: {instead}")


def script_clauses(job: JobDescription, universe: Universe) -> Iterator[Clause]:
    """Yield the clause for a job that starts through the site's scripts. Raises `JobError` if it cannot."""
    if not (job.scripts or job.wrappers):
        return
    script = f"the script of {job.scripts[0].runtime}" if job.scripts else "the site's wrapper"
    meaning = f"{script}, which needs a Unix shell,"
    if not universe.is_native:
        raise JobError(Cause.UNSUPPORTED, f"{meaning} cannot be used in the {universe} universe", "software")
    yield Clause(f"({ON_UNIX})", meaning)


def resource_clauses(given: Mapping[str, str], resources: Resources) -> Iterator[Clause]:
    """Yield the clauses for disk, and for the `condorsubmit` pairs that ask for a kind of GPU.

    HTCondor leaves out its own clause for any resource that the requirements mention, and `size_clauses` mention GPUs.
    """
    if wanted := [f"{key} {value}" for key, value in given.items() if GPU_PROPERTY.fullmatch(key)]:
        yield Clause(f"(countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= {resources.gpus})", " with ".join(wanted))
    if "cuda_version" in given:
        yield Clause("(TARGET.CUDAMaxSupportedVersion >= MY.CUDAVersion)", f"cuda_version {given['cuda_version']}")
    if "request_disk" in given:
        yield Clause("(TARGET.Disk >= MY.RequestDisk)", f"request_disk {given['request_disk']}")
    elif resources.disk:
        yield Clause("(TARGET.Disk >= MY.RequestDisk)", f"asking for {wording.memory(resources.disk)} of disk")


def size_clauses(resources: Resources) -> Iterator[Clause]:
    """Yield the clauses for cores, memory and GPUs.

    HTCondor adds similar clauses itself, but not for a resource that the requirements already mention.
    """
    if resources.cores > 1:
        yield Clause(f"(TARGET.Cpus >= {resources.cores})", f"asking for {resources.cores} cores")
    if resources.memory:
        # Jobs share a cluster only if their requirements are the same. A whole machine's request is not the minimum.
        general = "" if resources.whole_machine else "(TARGET.Memory >= MY.RequestMemory)"
        meaning = f"asking for {wording.memory(resources.memory)}"
        yield Clause(f"(TARGET.Memory >= {resources.memory})", meaning, for_schedd=general)
    if resources.gpus:
        yield Clause(f"(TARGET.GPUs >= {resources.gpus})", f"asking for {wording.count(resources.gpus, 'GPU')}")
    if resources.whole_machine:
        yield Clause("(TARGET.Cpus >= TARGET.TotalCpus)", "asking for a whole machine in one slot")
