"""Uploading jobs' files. They are offered by their SHA-256, and only what the site lacks is sent."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from http.client import HTTPResponse
from pathlib import Path
from threading import Event
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from gateway.client import digests
from gateway.client.batches import in_batches
from gateway.client.connection import Call, Connection
from gateway.client.errors import Refused
from gateway.client.transfers import PIECE_BYTES, Progress, TotalProgress, job_url
from gateway.model.uploads import (
    MAX_FILES_AT_ONCE,
    MAX_UNSTORED_BYTES,
    WRONG_DIGEST,
    InputFile,
    InputFiles,
    MissingFiles,
)
from jobmanagers.faults import Cause, JobError, using_file

_TINY_JOB_BYTES = 4096  # To send a job's files takes no longer than to offer them, if together they have this many.
_MAX_LIST_BYTES = 1 << 19  # of the paths in one request
_MAX_AT_ONCE = 4
_JOBS_PER_CONNECTION = 25  # It takes this many small jobs to make another connection worth opening.


class Upload(NamedTuple):
    """A local file, or some bytes, to be put in a job's directory under `name`."""

    job_id: str
    name: str
    source: Path | bytes


class _File(NamedTuple):
    """An upload with its size and, if it is to be stored, its SHA-256."""

    upload: Upload
    size: int
    digest: str | None

    def document(self, offset: int = 0) -> InputFile:
        return InputFile(self.upload.name, self.size, self.digest, offset)


_Report = Callable[[_File, int, int], None]
"""Is called with a file, how many of its bytes the site has, and how many of those have just been sent."""


def upload(connection: Connection, uploads: Iterable[Upload], progress: Progress, total: TotalProgress) -> None:
    """Upload the files of one submission. Many jobs with little to send go in parallel, as each waits for the disk."""
    batches: list[list[_File]] = []
    for files in _measured(uploads):
        batches += in_batches(files, MAX_FILES_AT_ONCE, _listed_size, _MAX_LIST_BYTES)
    meter = _Meter(itertools.chain(*batches), progress, total)
    leading, others = _leading(batches)
    at_once = min(len(others) // _JOBS_PER_CONNECTION, _MAX_AT_ONCE)
    for batch in leading if at_once > 1 else batches:
        _Sender(connection, meter.report).send(batch)
    if at_once > 1:
        _send_together(connection, others, at_once, meter.report)


def _measured(uploads: Iterable[Upload]) -> Iterator[list[_File]]:
    """Yield the files of each job. If they are too small to be worth an offer, they get no digests."""
    jobs = defaultdict(list)
    for each in uploads:
        jobs[each.job_id].append(_File(each, _size(each.source), None))
    is_small = sum(file.size for files in jobs.values() for file in files) <= MAX_UNSTORED_BYTES
    known: dict[Path | bytes, tuple[int, str]] = {}
    for files in jobs.values():
        if is_small or sum(file.size for file in files) <= _TINY_JOB_BYTES:
            yield files
            continue
        for source in (file.upload.source for file in files):
            known[source] = known.get(source) or _measure(source)
        yield [_File(file.upload, *known[file.upload.source]) if file.size else file for file in files]


def _size(source: Path | bytes) -> int:
    if isinstance(source, bytes):
        return len(source)
    with using_file("input", source):
        return source.stat().st_size


def _measure(source: Path | bytes, *, afresh: bool = False) -> tuple[int, str]:
    if isinstance(source, bytes):
        return len(source), hashlib.sha256(source).hexdigest()
    with using_file("input", source):
        return digests.measure(source, afresh=afresh)


def _listed_size(file: _File) -> int:
    return len(msgspec.json.encode(file.upload.name))


def _leading(batches: list[list[_File]]) -> tuple[list[list[_File]], list[list[_File]]]:
    """Return the batches that are the first to have a large file or a shared one, and then the others."""
    uses = Counter(digest for batch in batches for digest in {file.digest for file in batch} if digest)
    leading, others = list[list[_File]](), list[list[_File]]()
    for batch in batches:
        firsts = [(file, uses.pop(file.digest)) for file in batch if file.digest and file.digest in uses]
        group = leading if any(count > 1 or file.size > PIECE_BYTES for file, count in firsts) else others
        group.append(batch)
    return leading, others


def _send_together(connection: Connection, batches: list[list[_File]], at_once: int, report: _Report) -> None:
    """Send batches on `at_once` threads. `report` is still called on the caller's thread."""
    from concurrent.futures import ThreadPoolExecutor

    def send(batch: list[_File]) -> list[tuple[_File, int, int]]:
        steps: list[tuple[_File, int, int]] = []
        _Sender(connection, lambda file, has, sent: steps.append((file, has, sent)), abandoned).send(batch)
        return steps

    threads, abandoned = ThreadPoolExecutor(at_once), Event()
    try:
        for steps in threads.map(send, batches):
            for step in steps:
                report(*step)
    finally:
        abandoned.set()
        threads.shutdown(cancel_futures=True)


class _Meter:
    """Adds up a submission's progress. Files with the same content count once."""

    def __init__(self, files: Iterable[_File], progress: Progress, total: TotalProgress) -> None:
        self._progress = progress
        self._total = total
        self._left = {file.digest or file.upload: file.size for file in files}
        self._all_left = sum(self._left.values())
        self._moved = 0

    def report(self, file: _File, has: int, sent: int) -> None:
        content = file.digest or file.upload
        self._all_left += file.size - has - self._left.get(content, 0)
        self._left[content] = file.size - has
        self._moved += sent
        if sent and isinstance(file.upload.source, Path):
            self._progress(file.upload.name, has, file.size)
        self._total(self._moved, self._moved + self._all_left)


@dataclass(frozen=True)
class _Sender:
    """Gets a batch of one job's files to the site."""

    connection: Connection
    report: _Report
    abandoned: Event = field(default_factory=Event)

    def send(self, files: list[_File]) -> None:
        try:
            self._send_missing(files)
        except Refused as refusal:
            if refusal.fault.cause is Cause.UNSUPPORTED:  # The job is from before the gateway had an input store.
                for file in files:
                    url = f"{job_url(file.upload.job_id)}/files/{quote(file.upload.name)}"
                    self.connection.send(self._put(url, b"", {file: 0}), HTTPResponse.read)
            elif refusal.fault.attribute == WRONG_DIGEST:
                self._send_afresh(files)
            else:
                raise

    def _send_afresh(self, files: list[_File]) -> None:
        """Try once more. A file has changed since it was hashed, or the part that the site had was damaged."""
        for file in files:
            self.report(file, file.size, 0)
        fresh = [_File(each.upload, *_measure(each.upload.source, afresh=True)) for each in files]
        try:
            self._send_missing(fresh)
        except Refused as refusal:
            if refusal.fault.attribute != WRONG_DIGEST:
                raise
            raise JobError(Cause.UNUSABLE_FILE, f"input {refusal}; is the file still being written?") from None

    def _send_missing(self, files: list[_File]) -> None:
        url = f"{job_url(files[0].upload.job_id)}/inputs"

        def put(offsets: dict[_File, int]) -> Call:
            listing = _listing(file.document(offset) for file, offset in offsets.items()) + b"\n"
            return self._put(url, listing, offsets, resume=lambda: put(self._offer(url, files)))

        if offsets := self._offer(url, files):
            self.connection.send(put(offsets), HTTPResponse.read)

    def _offer(self, url: str, files: list[_File]) -> dict[_File, int]:
        """Return the files that must be sent, each with the offset to start from."""
        missing = {file.upload.name: 0 for file in files}
        if any(file.digest for file in files):
            body, headers = _listing(file.document() for file in files), {"Content-Type": "application/json"}
            call = Call("POST", url, lambda: body, headers, abandoned=self.abandoned)
            missing = {file.path: file.offset for file in self.connection.ask(call, MissingFiles).files}
        offsets, coming = {}, set()
        for file in files:
            offset = min(missing.get(file.upload.name, file.size), file.size)
            if file.digest and file.digest in coming:
                offset = file.size  # The site will have it by then, under another name.
            else:
                self.report(file, offset, 0)
            if file.upload.name in missing:
                offsets[file] = offset
                coming.add(file.digest)
        return offsets

    def _put(self, url: str, start: bytes, offsets: dict[_File, int], resume: Callable[[], Call] | None = None) -> Call:
        """Return the call that sends `start`, and then each file from its offset."""

        def body() -> Iterator[bytes]:
            yield start
            for file, offset in offsets.items():
                for piece in _pieces(file, offset):
                    yield piece
                    offset += len(piece)
                    self.report(file, offset, len(piece))

        size = sum(file.size - offset for file, offset in offsets.items())
        headers = {"Content-Length": str(len(start) + size)}
        return Call("PUT", url, body, headers, abandoned=self.abandoned, resume=resume, bytes_left=size)


def _listing(files: Iterable[InputFile]) -> bytes:
    return msgspec.json.encode(InputFiles(list(files)))


def _pieces(file: _File, offset: int) -> Iterator[bytes]:
    source = file.upload.source
    if isinstance(source, bytes):
        yield source[offset:]
        return
    with using_file("input", source), source.open("rb") as opened:
        opened.seek(offset)
        while piece := opened.read(min(PIECE_BYTES, file.size - offset)):
            yield piece
            offset += len(piece)
    if offset < file.size:
        raise JobError(Cause.UNUSABLE_FILE, f"input {source} shrank while it was being sent")
