"""Which files of its own directory a job waits for, and which it must leave there."""

import os
from collections.abc import Sequence
from dataclasses import replace

from gateway.model.request import JobRequest
from jobmanagers.faults import Cause, JobError

MAX_FILES = 2000  # that one job names; each upload saves the whole list again
_LONGEST_PATH = 1024


def relative(name: str, limit: int = _LONGEST_PATH) -> str:
    """A path in a job's directory, in its one spelling. The directory itself is the empty one."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or name.startswith("/"):
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} leads out of the job's directory")
    if "\0" in name or len(name) > limit:
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} has a NUL in it, or more than {limit} characters")
    return "/".join(parts)


def inside(directory: str, name: str) -> str:
    if not (path := relative(name)):
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} is not the name of a file")
    return f"{directory}/{path}"


def with_files(
    request: JobRequest, uploads: Sequence[str], executables: Sequence[str], outputs: Sequence[str]
) -> JobRequest:
    job, staging = request.description, request.staging
    if not (uploads or executables or outputs):
        return request
    if not request.has_session:
        raise JobError(Cause.BAD_VALUE, "a job that names its directory can have no uploads or outputs", "directory")
    if len(uploads) + len(executables) + len(outputs) + len(staging.fetch) + len(staging.deliver) > MAX_FILES:
        raise JobError(Cause.LIMIT, f"the job names more than {MAX_FILES} files; pack them into an archive")
    awaited = tuple(dict.fromkeys(inside(job.directory, name) for name in uploads))
    inputs = dict.fromkeys((*job.inputs, *awaited))
    programs = dict.fromkeys(inside(job.directory, name) for name in executables)
    if strays := programs.keys() - inputs.keys():
        raise JobError(Cause.BAD_VALUE, f"the executable {os.path.basename(min(strays))} is not among the job's inputs")
    if (program := os.path.normpath(job.executable_path)) in inputs:
        programs[program] = None
    # A final slash tells the job manager of a folder. The streams come back by a way of their own.
    declared = dict.fromkeys(inside(job.directory, name) + "/" * name.endswith("/") for name in outputs)
    results = tuple(path for path in declared if path not in (job.stdout, job.stderr))
    return replace(
        request,
        description=replace(job, inputs=tuple(inputs), outputs=(*job.outputs, *results)),
        staging=replace(staging, uploads=awaited, executables=(*staging.executables, *programs), results=results),
    )
