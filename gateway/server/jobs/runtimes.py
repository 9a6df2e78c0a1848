"""Gives a job the runtime environments that it asks for, and those of its queue."""

from collections.abc import Iterable, Mapping

from gateway.settings.runtimes import RuntimeSettings
from infoprovider.model.versions import compare_versions, is_newer, split_version
from infoprovider.support.values import replace
from jobmanagers.description import JobDescription, Script, Software
from jobmanagers.faults import Cause, JobError, did_you_mean

Runtimes = Mapping[str, RuntimeSettings]


def with_requested_runtimes(job: JobDescription, offered: Runtimes) -> JobDescription:
    """Apply what the job asks for. Only what depends on the machine stays in its placement. Raises `JobError`."""
    if not (asked := job.placement.software):
        return job
    job = replace(job, placement=replace(job.placement, software=()))
    for wanted in _merged(asked):
        name = _choose(wanted, offered)
        if wanted.optional and (name is None or offered[name].attribute):
            continue
        if name is None:
            raise _not_offered(wanted, offered)
        # A version in the site's name has been compared already. Otherwise each machine has its own.
        versions = () if split_version(name)[1] else wanted.versions
        job = _with_runtime(job, replace(wanted, name=name, versions=versions), offered[name])
    return job


def with_site_runtimes(job: JobDescription, names: Iterable[str], offered: Runtimes) -> JobDescription:
    """Apply the runtime environments that the site gives to the job, unless it has them already."""
    for name in names:
        if name not in job.runtimes:
            job = _with_runtime(job, Software(name), offered[name])
    return job


def _merged(asked: Iterable[Software]) -> Iterable[Software]:
    """Join the requests for one name, as in xRSL's (runtimeenvironment>=A-1)(runtimeenvironment<A-2).

    Requests for two exact versions stay apart, and as in ARC the job gets both.
    """
    merged: dict[tuple[str, str], Software] = {}
    first_versions: dict[str, str] = {}
    for wanted in asked:
        name, exact = wanted.name.lower(), dict(wanted.versions).get("==", "")
        is_further_version = exact and first_versions.setdefault(name, exact) != exact
        key = name, exact if is_further_version else ""
        if earlier := merged.get(key):
            versions, options = earlier.versions + wanted.versions, earlier.options + wanted.options
            wanted = Software(wanted.name, versions, options, earlier.optional and wanted.optional)
        merged[key] = wanted
    return merged.values()


def _choose(wanted: Software, offered: Runtimes) -> str | None:
    """Return the site's name for what is wanted: that very name if it suits, or else the newest version that does."""
    newest = None
    for name, runtime in offered.items():
        base, version = split_version(name)
        if name.lower() == wanted.name.lower() and (runtime.attribute or not wanted.versions):
            return name
        suits = all(compare_versions(version, *comparison) for comparison in wanted.versions)
        is_newest = newest is None or is_newer(version, split_version(newest)[1])
        if base.lower() == wanted.name.lower() and suits and is_newest:
            newest = name
    return newest


def _with_runtime(job: JobDescription, wanted: Software, runtime: RuntimeSettings) -> JobDescription:
    placement, scripts = job.placement, job.scripts
    if runtime.attribute:
        placement = replace(placement, software=(*placement.software, Software(wanted.name, wanted.versions)))
    if runtime.script:
        scripts += (Script(wanted.name, str(runtime.script), wanted.options),)
    return replace(
        job,
        runtimes=(*job.runtimes, wanted.name),
        environment=(*job.environment, *runtime.environment.items()),
        placement=placement,
        scripts=scripts,
    )


def _not_offered(wanted: Software, offered: Runtimes) -> JobError:
    asked = (wanted.name + ",".join(map("".join, wanted.versions)))[:200]
    message = f"the software or runtime environment {asked} is not published by this site, which has "
    return JobError(
        Cause.NO_MACHINE, message + ", ".join(offered) + did_you_mean(wanted.name[:200], offered), "software"
    )
