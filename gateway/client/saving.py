"""Saving a job's file here without losing any local file."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gateway.client.client import Client
from gateway.client.transfers import PIECE_BYTES
from gateway.model.documents import FileRecord
from jobmanagers.faults import using_file

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_IN_THE_WAY = (errno.EEXIST, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class Place:
    """Where to save something: `name` in a `folder` that the user chose.

    The name comes from the gateway, so no symbolic link in it is followed.
    """

    folder: Path
    name: str
    replace_older_than: float = 0  # a plain file there may be replaced, if it has not changed since this time
    is_declared_file: bool = False  # the request names exactly this path for a file

    @property
    def path(self) -> Path:
        return self.folder / self.name


def save(
    client: Client, file: FileRecord, place: Place, own_copy: str | None, count: Callable[[int], None]
) -> str | None:
    """Save the file and return its stamp, or return None if something that must be kept is in the way.

    A stamp identifies one version of a local file. `own_copy` is that of an earlier copy, which may be replaced too.
    `count` is called with the bytes that have arrived.
    """

    def may_replace(existing: os.stat_result | None) -> bool:
        if existing is None:
            return True
        if not stat.S_ISREG(existing.st_mode):
            return False
        return existing.st_ctime < place.replace_older_than or _stamp(existing) == own_copy

    def may_be_same(existing: os.stat_result | None) -> bool:
        return existing is not None and stat.S_ISREG(existing.st_mode) and existing.st_size == file.size

    *parents, name = place.name.split("/")
    with using_file("cannot write", place.path), _opened(place.folder, parents) as folder:
        if folder is None:
            return None
        existing = _status(folder, name)
        if place.is_declared_file and existing and not stat.S_ISREG(existing.st_mode):
            raise OSError(errno.EINVAL, "it is there, and is not a plain file")
        if not (may_replace(existing) or may_be_same(existing)):
            return None
        with client.draft(file, folder, place.path, count) as draft:
            # Another command may be saving another job's file under the same name.
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX)
            existing = _status(folder, name)
            if may_replace(existing):
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                return _stamp(os.lstat(name, dir_fd=folder))
            if may_be_same(existing) and _same_content(folder, draft, name):
                return ""  # It may be the user's own file, so it gets no stamp.
    return None


def stamp_at(path: Path) -> str | None:
    """Return the stamp of the file that is at the path now, if there is one."""
    try:
        return _stamp(path.lstat())
    except OSError:
        return None


def make_folder(place: Place) -> bool:
    """Make a folder, and return whether nothing was in the way."""
    with using_file("cannot make", place.path), _opened(place.folder, place.name.split("/")) as folder:
        return folder is not None


@contextmanager
def _opened(top: Path, names: list[str]) -> Iterator[int | None]:
    """Make and open a folder one name at a time, so that it may be of any depth. Yield None if a file is in the way."""
    folder = None
    try:
        try:
            top.mkdir(parents=True, exist_ok=True)
            folder = os.open(top, _FOLDER)
            for name in names:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                above, folder = folder, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(above)
            is_open = True
        except OSError as error:
            if error.errno not in _IN_THE_WAY:
                raise
            is_open = False
        yield folder if is_open else None
    finally:
        if folder is not None:
            os.close(folder)


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def _same_content(folder: int, first: str, second: str) -> bool:
    opener = partial(os.open, dir_fd=folder)
    with open(first, "rb", opener=opener) as one, open(second, "rb", opener=opener) as other:
        while piece := one.read(PIECE_BYTES):
            if piece != other.read(PIECE_BYTES):
                return False
        return not other.read(1)
