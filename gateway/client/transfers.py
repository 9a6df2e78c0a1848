"""Downloading files from a job's directory, in pieces. A download that was interrupted is continued."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from gateway.client.connection import Call, Connection
from gateway.client.errors import NoReply, Unreachable
from gateway.model.documents import FileRecord
from jobmanagers.faults import Cause, JobError, using_file

Progress = Callable[[str, int, int], None]
"""A function that is called with a file's name, the bytes transferred so far, and the file's size."""

TotalProgress = Callable[[int, int], None]
"""A function that is called with the bytes of all files that have been transferred so far, and the bytes in all."""

PIECE_BYTES = 1 << 20


class FileInHand(FileRecord, frozen=True):
    """A small file whose content came with its listing."""

    content: bytes = b""


@contextmanager
def draft(connection: Connection, file: FileRecord, folder: int, target: Path, progress: Progress) -> Iterator[str]:
    """Download a file into an open folder, and yield its temporary name there. `target` is only for messages.

    If the download of a large file is interrupted, its draft stays for the next one to continue.
    """
    with using_file("cannot write", target):
        name, copy = _open_part(connection, file, folder) or _open_new(file, folder)
    is_kept = False
    try:
        try:
            with using_file("cannot write", target):
                _fetch(connection, file, copy, target, progress)
                os.close(os.dup(copy.fileno()))  # NFS reports a failed write only now.
        except (KeyboardInterrupt, SystemExit, NoReply, Unreachable):
            is_kept = name.endswith(".part")
            raise
        yield name
    finally:
        with suppress(OSError), copy:
            if not is_kept and _has_name(copy, folder, name):
                os.unlink(name, dir_fd=folder)


def _fetch(connection: Connection, file: FileRecord, copy: BinaryIO, target: Path, progress: Progress) -> None:
    """Add the rest of the file to `copy`. If it is no longer the version that was listed, the gateway sends it all."""

    def get() -> Call:
        start = copy.tell() if file.etag and copy.tell() < file.size else 0
        headers = {"Range": f"bytes={start}-", "If-Range": file.etag} if start else {}
        return Call("GET", file.url, headers=headers, resume=get, bytes_left=file.size - start)

    def save(reply: HTTPResponse) -> None:
        if reply.status != HTTPStatus.PARTIAL_CONTENT:
            with using_file("cannot write", target):
                copy.seek(0)
                copy.truncate()
        while piece := reply.read(PIECE_BYTES):
            with using_file("cannot write", target):
                copy.write(piece)
                copy.flush()
            progress(file.path, copy.tell(), file.size)
        if reply.length:  # http.client treats a closed connection as the end of the body.
            raise IncompleteRead(b"", reply.length)

    if isinstance(file, FileInHand):
        copy.write(file.content)
        copy.flush()
        progress(file.path, file.size, file.size)
    elif file.size:
        connection.send(get(), save)


def _open_new(file: FileRecord, folder: int) -> tuple[str, BinaryIO]:
    name = f".gridgate-{os.urandom(6).hex()}"
    return name, open(name, "xb", opener=partial(os.open, mode=_mode(file), dir_fd=folder))


def _open_part(connection: Connection, file: FileRecord, folder: int) -> tuple[str, BinaryIO] | None:
    """Open and lock the draft that every download of this version of a large file uses, unless another has it."""
    if file.size <= PIECE_BYTES or not file.etag:
        return None
    prefix = f".gridgate-{_short_hash(connection.address.url + file.url)}-"
    name = f"{prefix}{_short_hash(f'{file.etag} {file.executable}')}.part"
    with suppress(OSError):
        for other in os.listdir(folder):
            if other.startswith(prefix) and other != name:
                os.unlink(other, dir_fd=folder)
    try:
        opened = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, _mode(file), dir_fd=folder)
    except OSError:
        return None
    with suppress(OSError):
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(opened)
        # The name can be foreseen, so in a shared folder someone else may have made it.
        is_own = stat.S_ISREG(status.st_mode) and (status.st_uid, status.st_nlink) == (os.geteuid(), 1)
        if is_own and os.path.samestat(status, os.lstat(name, dir_fd=folder)):
            os.lseek(opened, 0, os.SEEK_END)
            return name, open(opened, "r+b")
    os.close(opened)
    return None


def _has_name(copy: BinaryIO, folder: int, name: str) -> bool:
    return os.path.samestat(os.fstat(copy.fileno()), os.lstat(name, dir_fd=folder))


def _mode(file: FileRecord) -> int:
    return 0o777 if file.executable else 0o666


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def download(connection: Connection, file: FileRecord, target: Path, progress: Progress) -> None:
    """Download a file. The target is replaced only when all of the file has arrived."""
    with using_file("cannot write", target):
        if target.exists() and not target.is_file():
            raise JobError(Cause.UNUSABLE_FILE, f"cannot write {target}: it is there, and is not a plain file")
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            with draft(connection, file, folder, target, progress) as name:
                os.replace(name, target, src_dir_fd=folder)
        finally:
            os.close(folder)


def job_url(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"
