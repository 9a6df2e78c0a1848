"""Adds what a submission says beside its description about tasks, retries and earlier jobs."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

from gateway.languages.session_files import MAX_FILES, inside, relative
from gateway.model.documents import NewArray, NewJob
from gateway.model.encoding import encode
from gateway.model.request import EarlierFiles, JobRequest
from gateway.security.access import Caller
from gateway.server.jobs import task_codes
from gateway.server.jobs.control import owned
from gateway.server.jobs.dependencies import why_not_succeeded
from gateway.server.jobs.job import Job
from infoprovider.support.values import replace
from jobmanagers.arrays import OF_MACHINE, PLATFORM, TASK, Array, can_be_value, placeholders
from jobmanagers.faults import Cause, JobError
from jobmanagers.tasks import AT_TOP

_MAX_VARIABLES = 200
_MAX_PLATFORMS = 200


def earlier_ids(options: NewJob) -> tuple[str, ...]:
    """Return the ids of all the jobs that a new job comes after."""
    return tuple(dict.fromkeys([*options.after, *(result.job for result in options.earlier_results)]))


def terms_of(options: NewJob) -> str:
    """Return a digest of what makes this another job than a plain one with the same description, or "" if nothing."""
    terms = options.array, options.after, options.earlier_results, options.retries
    return hashlib.sha256(encode(terms)).hexdigest()[:32] if any(terms) else ""


def with_array(request: JobRequest, new: NewArray) -> JobRequest:
    """Return the request as an array. Raises `JobError`."""
    array, job = Array(new.tasks, new.variables, new.throttle), request.description
    _check_variables(array)
    if new.inputs is not None:
        if new.inputs and not request.has_session:
            raise JobError(Cause.BAD_VALUE, "a job that names its directory can have no inputs of its own", "directory")
        uploads = set(request.staging.uploads)
        others = (path for path in job.inputs if path not in uploads)
        job = replace(job, inputs=(*others, *(_task_input(job.directory, name) for name in new.inputs)))
    if len(job.inputs) + len(job.outputs) > MAX_FILES:
        raise JobError(Cause.LIMIT, f"each task would have more than {MAX_FILES} files; pack them into an archive")
    _check_placeholders(request, array)
    return replace(request, description=replace(job, array=array))


def with_earlier_jobs(request: JobRequest, options: NewJob, caller: Caller, found: Mapping[str, Job]) -> JobRequest:
    """Return the request with the files that it takes from earlier jobs. Raises `JobError` if it could never start."""
    for job_id in earlier_ids(options):
        if problem := why_not_succeeded(job_id, owned(job_id, found.get(job_id), caller.identity)):
            raise JobError(Cause.WRONG_STATE, problem, "after")
    if not options.earlier_results:
        return request
    if not request.has_session:
        raise JobError(
            Cause.BAD_VALUE, "a job that names its directory cannot take an earlier job's files", "directory"
        )
    job, array = request.description, request.description.array
    files = tuple(_earlier_files(found[result.job], result.path, caller) for result in options.earlier_results)
    known = {TASK, *OF_MACHINE, *array.variables} if array else set()
    for each in files:
        if unknown := placeholders(each.path) - known:
            problem = f"{each.path[:200]} has {{{min(unknown)}}}, which this job has no value for; name its folder"
            raise JobError(Cause.BAD_VALUE, problem, "earlier_results")
    inputs = dict.fromkeys((*job.inputs, *(inside(job.directory, each.path) for each in files)))
    staging = replace(request.staging, earlier=files)
    return replace(request, description=replace(job, inputs=tuple(inputs)), staging=staging)


def _task_input(directory: str, name: str) -> str:
    folder, separator, last = name.rpartition(AT_TOP)
    if separator and relative(folder) and relative(last) and "/" not in relative(last):
        return f"{inside(directory, folder)}{AT_TOP}{relative(last)}"
    return inside(directory, name)


def _earlier_files(earlier: Job, path: str, caller: Caller) -> EarlierFiles:
    if not earlier.request.has_session or earlier.released:
        raise JobError(Cause.UNUSABLE_FILE, f"the site has no files of the job {earlier.id}", "earlier_results")
    if task_codes.count(earlier.tasks, task_codes.CLEANED):
        problem = f"some tasks of the array {earlier.id} have been removed, so not all its results are at the site"
        raise JobError(Cause.UNUSABLE_FILE, problem, "earlier_results")
    if earlier.account != caller.account.name:
        problem = f"the job {earlier.id} ran in another account, so its files must be fetched and sent again"
        raise JobError(Cause.NOT_AUTHORISED, problem, "earlier_results")
    return EarlierFiles(earlier.id, earlier.request.description.spool, bool(earlier.tasks), relative(path))


def _check_variables(array: Array) -> None:
    count = len(array.numbers)
    if len(array.variables) > _MAX_VARIABLES or len(set(array.variables.get(PLATFORM, ()))) > _MAX_PLATFORMS:
        message = f"an array may have at most {_MAX_VARIABLES} variables, and name {_MAX_PLATFORMS} platforms"
        raise JobError(Cause.LIMIT, message, "array")
    for name, values in array.variables.items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name) or (name != PLATFORM and name in (TASK, *OF_MACHINE)):
            problem = "a name has lower-case letters, digits and _, and is not task, opsys or arch"
        elif len(values) != count:
            problem = f"it has {len(values)} values for {count} tasks"
        elif bad := [value for value in set(values) if not can_be_value(value)]:
            problem = f"{min(bad)[:100]!r} is empty, or has a character that needs an escape; make that a separate job"
        else:
            continue
        raise JobError(Cause.BAD_VALUE, f"the variable {name[:40]!r}: {problem}", "array")


def _check_placeholders(request: JobRequest, array: Array) -> None:
    """Refuse a placeholder in a place where its value is not known in time."""
    job, staging = request.description, request.staging
    of_machine = set(OF_MACHINE) - array.variables.keys()
    fetched = (end for transfer in staging.fetch for end in (transfer.source, transfer.destination))
    delivered = (end for transfer in staging.deliver for end in (transfer.source, transfer.destination))
    _refuse(fetched, {TASK, *OF_MACHINE, *array.variables}, "an input that is fetched once for all tasks")
    _refuse((job.directory, job.stdout, job.stderr), of_machine, "the directory, stdout or stderr")
    _refuse((*staging.results, *delivered), of_machine - {PLATFORM}, "an output; use {platform}")


def _refuse(texts: Iterable[str], names: set[str], place: str) -> None:
    for text in texts:
        if used := placeholders(text) & names:
            problem = f"{os.path.basename(text)[:200]}: {{{min(used)}}} cannot be used in {place}"
            raise JobError(Cause.UNSUPPORTED, problem, "array")
