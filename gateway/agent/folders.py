"""Walking and removing trees of any depth, without recursion, long paths or following a link."""

import errno
import os
import stat
from contextlib import closing, suppress

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Cursor:
    """A position in a tree of folders. It keeps one descriptor open, `fd`, however deep it goes."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        self._parents: list[os.stat_result] = []

    def close(self) -> None:
        os.close(self.fd)

    def enter(self, name: bytes) -> list[bytes]:
        """Move into a folder and return its names, sorted. After an error the cursor is where it was."""
        parent = os.fstat(self.fd)
        child = os.open(name, OPEN_FOLDER, dir_fd=self.fd)
        try:
            # A folder that can be read but not searched could not be left again.
            os.stat(".", dir_fd=child)
            names = sorted(map(os.fsencode, os.listdir(child)))
        except OSError:
            os.close(child)
            raise
        self._parents.append(parent)
        self._move_to(child)
        return names

    def leave(self) -> None:
        """Move back to the parent folder. Raises OSError if that is no longer the folder that the cursor came from."""
        self._move_to(os.open("..", OPEN_FOLDER, dir_fd=self.fd))
        if not os.path.samestat(os.fstat(self.fd), self._parents.pop()):
            raise OSError(errno.ESTALE, "a folder was moved while it was being read")

    def _move_to(self, fd: int) -> None:
        os.close(self.fd)
        self.fd = fd


def remove_tree(path: str) -> None:
    """Remove a file or a folder, even a read-only one. It may be gone already, but the folder above it must exist."""
    parent, name = os.path.split(os.fsencode(path))
    start = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        if _prepare_removal(start, name):
            with closing(Cursor(start)) as cursor:
                _remove_contents(cursor, name)
            os.rmdir(name, dir_fd=start)
    finally:
        os.close(start)


def _remove_contents(cursor: Cursor, top: bytes) -> None:
    """Remove all that can be removed in a folder. If anything is left, the caller's `rmdir` fails."""
    # Each level is a folder's name, and the names in it that are still to be removed.
    levels = [(top, cursor.enter(top))]
    while True:
        folder, names = levels[-1]
        if names:
            name = names.pop()
            with suppress(OSError):
                if _prepare_removal(cursor.fd, name):
                    levels.append((name, cursor.enter(name)))
        elif len(levels) > 1:
            levels.pop()
            cursor.leave()
            with suppress(OSError):
                os.rmdir(folder, dir_fd=cursor.fd)
        else:
            return


def _prepare_removal(folder: int, name: bytes) -> bool:
    """Unlink anything but a folder, and make a folder writable. Return whether it is a folder."""
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return False
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=folder)
        return False
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IRWXU, dir_fd=folder)
    return True
