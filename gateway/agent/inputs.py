"""Records a job's uploads, so that a listing can tell an unchanged input from a result."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gateway.model.request import Spool

_BACKDATE_NS = 2 * 10**9  # so that any later write changes the time, even where times are whole seconds


def record_input(session: str, path: bytes, fd: int) -> None:
    """Record a file that has just been written in full."""
    backdate(fd)
    record_inputs(session, {path: os.fstat(fd)})


def finish_draft(draft: Path | int, *, is_executable: bool) -> None:
    """Prepare an upload that has just been written in full for `record_inputs`."""
    os.chmod(draft, 0o700 if is_executable else 0o600)
    backdate(draft)


def backdate(file: Path | int) -> None:
    """Prepare a file that has just been written in full for `record_inputs`."""
    modified = os.stat(file).st_mtime_ns - _BACKDATE_NS
    os.utime(file, ns=(modified, modified))


def record_inputs(session: str, files: Mapping[bytes, os.stat_result]) -> None:
    with open(_record_path(session), "ab") as record:
        record.write(b"".join(stamp(path, status) + b"\n" for path, status in files.items()))


def input_stamps(session: str) -> set[bytes]:
    """Return the `stamp` of each input as it was uploaded."""
    with suppress(FileNotFoundError), open(_record_path(session), "rb") as record:
        return set(record.read().splitlines())
    return set()


def stamp(path: bytes, status: os.stat_result) -> bytes:
    """Return a line that identifies this version of a file. It changes when the file is written or replaced."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {path.hex()}".encode()


def etag(status: os.stat_result) -> str:
    """Return the same as `stamp`, in the form in which HTTP names a version of a file."""
    return f'"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"'


def _record_path(session: str) -> str:
    return Spool(os.path.dirname(session)).file("inputs")
