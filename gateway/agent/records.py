"""Measures and trims an account's folder of records in the state directory. These calls block on the disk.

The folder belongs to the account, so its jobs can write anything there.
"""

import os
import re
import stat
import sys
from contextlib import suppress

from gateway.agent.folders import remove_tree

_RECORD = re.compile(r"[0-9a-f]{16}\.")  # A record is named after its job.
_MIN_BYTES = 4096  # what an empty file counts as
_LARGE_BYTES = 1 << 20


def measure(folder: str, limit: int) -> int:
    """Return the bytes that a folder takes, but stop counting beyond `limit`. Raises OSError if part is unreadable."""
    size, folders = 0, [folder]
    while folders and size <= limit:
        with suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    size += max(_MIN_BYTES, entry.stat(follow_symlinks=False).st_blocks * 512)
                if size > limit:
                    break
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return size


def trim(folder: str, limit: int) -> tuple[int, bool]:
    """If the folder takes more than `limit` bytes or cannot be read, discard all but the records.

    Return its size afterwards, and whether it was too large.
    """
    with suppress(OSError):
        if (size := measure(folder, limit)) <= limit:
            return size, False
    for entry in _entries(folder):
        if not entry.is_dir(follow_symlinks=False):
            _discard(entry)
            continue
        for inner in _entries(entry.path):  # Each job manager has a folder.
            if inner.is_dir(follow_symlinks=False) or not _RECORD.match(inner.name):
                _discard(inner)
    return measure(folder, sys.maxsize), True


def _entries(folder: str) -> list[os.DirEntry[str]]:
    os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
    return list(os.scandir(folder))


def _discard(entry: os.DirEntry[str]) -> None:
    with suppress(OSError):
        status = entry.stat(follow_symlinks=False)
        # A job may still be writing a large file. Without its name it would keep its space, and go on growing unseen.
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size >= _LARGE_BYTES:
            os.chmod(entry.path, 0o600)
            os.truncate(entry.path, 0)
        else:
            remove_tree(entry.path)
