"""Uploading files to a job's directory and downloading them from it, in pieces."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path
from threading import Event
from typing import NamedTuple
from urllib.parse import quote

from gateway.client.connection import Call, Connection
from gateway.model.documents import FileRecord
from jobmanagers.faults import Cause, JobError, using_file

Progress = Callable[[str, int, int], None]
"""A function that is called with a file's name, the bytes transferred so far, and the file's size."""

_PIECE_BYTES = 1 << 20
_MAX_AT_ONCE = 4
_FILES_PER_CONNECTION = 25  # It takes this many small files to make another connection worth opening.


class Upload(NamedTuple):
    """A local file, or some bytes, to be put in a job's directory under `name`."""

    job_id: str
    name: str
    source: Path | bytes


def upload(connection: Connection, files: Iterable[Upload], progress: Progress) -> None:
    """Upload files. Many small ones are sent in parallel, because each has to wait for the site's disk."""
    small, large = list[Upload](), list[Upload]()
    for file in files:
        group = small if _size(file.source) <= _PIECE_BYTES else large
        group.append(file)
    if (at_once := min(len(small) // _FILES_PER_CONNECTION, _MAX_AT_ONCE)) > 1:
        _send_together(connection, small, at_once, progress)
        small = []
    for file in small + large:
        connection.send(_put(file, progress), HTTPResponse.read)


def _size(source: Path | bytes) -> int:
    if isinstance(source, bytes):
        return len(source)
    with using_file("input", source):
        return source.stat().st_size


def _send_together(connection: Connection, files: list[Upload], at_once: int, progress: Progress) -> None:
    """Upload files on `at_once` threads. `progress` is still called on the caller's thread."""
    from concurrent.futures import ThreadPoolExecutor

    def send(file: Upload) -> list[tuple[str, int, int]]:
        steps: list[tuple[str, int, int]] = []
        call = _put(file, lambda name, moved, size: steps.append((name, moved, size)))
        connection.send(replace(call, abandoned=abandoned), HTTPResponse.read)
        return steps

    threads, abandoned = ThreadPoolExecutor(at_once), Event()
    try:
        for steps in threads.map(send, files):
            for step in steps:
                progress(*step)
    finally:
        abandoned.set()
        threads.shutdown(cancel_futures=True)


def _put(upload: Upload, progress: Progress) -> Call:
    """Return the call that uploads one file."""
    job_id, name, source = upload
    size = _size(source)

    def pieces() -> Iterator[bytes]:
        if isinstance(source, bytes):
            yield source
            return
        sent = 0
        with using_file("input", source), source.open("rb") as file:
            while piece := file.read(min(_PIECE_BYTES, size - sent)):
                yield piece
                sent += len(piece)
                progress(name, sent, size)
        if sent < size:
            raise JobError(Cause.UNUSABLE_FILE, f"input {source} shrank while it was being sent")

    return Call("PUT", f"{job_url(job_id)}/files/{quote(name)}", pieces, {"Content-Length": str(size)})


@contextmanager
def draft(connection: Connection, file: FileRecord, folder: int, target: Path, progress: Progress) -> Iterator[str]:
    """Download a file into an open folder, and yield its temporary name there. `target` is only for messages."""
    name = f".gridgate-{os.urandom(6).hex()}"
    writing = partial(using_file, "cannot write", target)

    def save(reply: HTTPResponse) -> None:
        with writing():
            copy.seek(0)
            copy.truncate()
        while piece := reply.read(_PIECE_BYTES):
            with writing():
                copy.write(piece)
            progress(file.path, copy.tell(), file.size)
        if reply.length:  # http.client treats a closed connection as the end of the body.
            raise IncompleteRead(b"", reply.length)

    opener = partial(os.open, mode=0o777 if file.executable else 0o666, dir_fd=folder)
    try:
        with writing(), open(name, "xb", opener=opener) as copy:
            if file.size:
                connection.send(Call("GET", file.url), save)
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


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
