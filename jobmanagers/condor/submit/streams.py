"""Where HTCondor cannot write stdout or stderr directly, each copy writes a part. The parts are joined at the end."""

import os
import shutil

from jobmanagers.batch.streams import join_copies
from jobmanagers.condor.expressions import is_plain
from jobmanagers.description import JobDescription
from jobmanagers.faults import using_file
from jobmanagers.tasks import running_stream


def stream_parts(job: JobDescription) -> dict[str, str]:
    """Return, for each stream file that is written in parts, the path to which a copy appends its number."""
    if job.writes_beside_spool:
        paths = (path for path in (job.stdout, job.stderr) if path.startswith(job.spool) or _needs_parts(path, 1))
        return {path: running_stream(job, path) for path in paths}
    streams = {job.stderr: "stderr", job.stdout: "stdout"}
    return {path: f"{job.spool}/{name}." for path, name in streams.items() if _needs_parts(path, job.count)}


def join_parts(job: JobDescription) -> None:
    """Join the parts into the job's stdout and stderr, in the order of the copies. Blocks on the disk."""
    if not job.writes_beside_spool:
        join_copies(job, stream_parts(job))
        return
    for path, part in stream_parts(job).items():
        with using_file("stdout" if path == job.stdout else "stderr", path):
            _move_only_part(part, path)


def _move_only_part(part: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.exists(part):
        shutil.move(part, path)
    else:
        open(path, "ab").close()


def _needs_parts(path: str, copies: int) -> bool:
    """Tell whether HTCondor cannot write to the path directly.

    Copies cannot share a file. And a transferred stream gets its path from a list of remaps, which `;` separates.
    """
    return path != os.devnull and (copies > 1 or ";" in path or not is_plain(path))
