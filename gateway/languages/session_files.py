"""The files in a job's session directory: the uploads that it waits for, and the outputs that it must leave."""

import os
from collections.abc import Sequence

from gateway.model.request import JobRequest
from infoprovider.support.values import replace
from jobmanagers.faults import Cause, JobError

MAX_FILES = 2000  # that one job names; each upload saves the whole list again
MAX_FILES_OF_ARRAY = 50_000
_MAX_PATH_LENGTH = 1024


def relative(name: str, limit: int = _MAX_PATH_LENGTH) -> str:
    """Normalise a path that is relative to a job's directory. The directory itself is "".

    Raises `JobError` for a path that leads out of the directory, has a NUL or is too long.
    """
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or name.startswith("/"):
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} leads out of the job's directory")
    if "\0" in name or len(name) > limit:
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} has a NUL in it, or more than {limit} characters")
    return "/".join(parts)


def inside(directory: str, name: str) -> str:
    """Return the absolute path of a file in the job's directory. Raises `JobError` if `name` is not such a file."""
    if not (path := relative(name)):
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!r} is not the name of a file")
    return f"{directory}/{path}"


def inside_or_folder(directory: str, name: str) -> str:
    """Return the same as `inside`, but keep a final slash, which says that the path is a folder."""
    return inside(directory, name) + ("/" if name.endswith("/") else "")


def arc_path(directory: str, name: str) -> str:
    """Return the same as `inside_or_folder`. As in ARC, a first slash stands for the job's directory."""
    name = name.lstrip("/")
    return inside_or_folder(directory, name) if relative(name) else f"{directory}/"


def with_files(
    request: JobRequest,
    uploads: Sequence[str],
    executables: Sequence[str],
    outputs: Sequence[str],
    *,
    is_array: bool = False,
) -> JobRequest:
    """Return the request with these files of its session directory added. Raises `JobError`."""
    job, staging = request.description, request.staging
    if not (uploads or executables or outputs or (request.has_session and staging.fetch)):
        return request
    if not request.has_session:
        raise JobError(Cause.BAD_VALUE, "a job that names its directory can have no uploads or outputs", "directory")
    limit = MAX_FILES_OF_ARRAY if is_array else MAX_FILES
    if len(uploads) + len(executables) + len(outputs) + len(staging.fetch) + len(staging.deliver) > limit:
        raise JobError(Cause.LIMIT, f"the job names more than {limit} files; pack them into an archive")
    awaited = tuple(dict.fromkeys(inside(job.directory, name) for name in uploads))
    inputs = dict.fromkeys((*job.inputs, *awaited))
    programs = dict.fromkeys(inside(job.directory, name) for name in executables)
    if absent := programs.keys() - inputs.keys():
        raise JobError(Cause.BAD_VALUE, f"the executable {os.path.basename(min(absent))} is not among the job's inputs")
    if (program := os.path.normpath(job.executable_path)) in inputs:
        programs[program] = None
    declared = dict.fromkeys(inside_or_folder(job.directory, name) for name in outputs)
    # The job manager brings back the standard streams separately.
    results = tuple(path for path in declared if path not in (job.stdout, job.stderr))
    return replace(
        request,
        description=replace(job, inputs=tuple(inputs), outputs=(*job.outputs, *results)),
        staging=replace(staging, uploads=awaited, executables=(*staging.executables, *programs), results=results),
    )
