"""Opens paths inside a job's directory, and never outside it, even through a link."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gateway.agent.folders import OPEN_FOLDER
from jobmanagers.faults import Cause, JobError


def resolve(root: str, path: bytes) -> list[bytes]:
    """Return the names that lead from the root to the path, with all links resolved.

    Raises `JobError` if the path leads out of the root.
    """
    above, name = os.path.split(os.fsencode(root))
    real_root = os.path.join(os.path.realpath(above), name)
    try:
        real = os.path.realpath(os.path.join(real_root, path))
    except RecursionError:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
    if os.path.commonpath([real_root, real]) != real_root:
        raise JobError(Cause.NOT_AUTHORISED, f"{shown(path)} leads out of the job's directory")
    return os.path.relpath(real, real_root).split(b"/")


@contextmanager
def open_parent(root: str, names: list[bytes], *, make: bool = False) -> Iterator[tuple[int, bytes]]:
    """Yield a descriptor of the folder that holds the last name, and that name. `make` creates missing folders.

    No link is followed, so a link that was made after `resolve` causes an error.
    """
    folder = os.open(root, OPEN_FOLDER)
    try:
        for name in names[:-1]:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            above, folder = folder, os.open(name, OPEN_FOLDER, dir_fd=folder)
            os.close(above)
        yield folder, names[-1]
    finally:
        os.close(folder)


def shown(path: bytes) -> str:
    """Return a path as text for an error message."""
    return path.decode(errors="replace")[:200] or "the job's directory"
