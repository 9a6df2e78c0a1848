"""Records a job's uploads, so that a listing can tell an unchanged input from a result."""

import os
from contextlib import suppress

from gateway.model.request import Spool

_BACKDATE_NS = 2 * 10**9  # so that any later write changes the time, even where times are whole seconds


def record_input(session: str, path: bytes, fd: int) -> None:
    """Record a file that has just been written in full."""
    modified = os.fstat(fd).st_mtime_ns - _BACKDATE_NS
    os.utime(fd, ns=(modified, modified))
    with open(_record_path(session), "ab") as record:
        record.write(stamp(path, os.fstat(fd)) + b"\n")


def input_stamps(session: str) -> set[bytes]:
    """Return the `stamp` of each input as it was uploaded."""
    with suppress(FileNotFoundError), open(_record_path(session), "rb") as record:
        return set(record.read().splitlines())
    return set()


def stamp(path: bytes, status: os.stat_result) -> bytes:
    """Return a line that identifies this version of a file. It changes when the file is written or replaced."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {path.hex()}".encode()


def _record_path(session: str) -> str:
    return Spool(os.path.dirname(session)).file("inputs")
