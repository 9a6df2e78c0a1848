"""A job's files over HTTPS. Data passes between the client and the account's agent; the server stores none."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated
from urllib.parse import parse_qsl, quote, unquote

import msgspec

from gateway.agent.messages import (
    MAX_PATH_LENGTH,
    Entry,
    ListFiles,
    Page,
    Piece,
    ReadFile,
    RemoveFile,
    WriteFile,
)
from gateway.config import Config
from gateway.languages.session_files import inside, relative
from gateway.model.documents import MAX_WAIT_SECONDS, FileList, FileRecord, Skipped
from gateway.model.request import STREAMS, Spool
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.drafts import UploadDrafts
from gateway.server.rest.exchange import HttpError
from gateway.server.rest.file_access import EXPIRED, FileAccess, has_files
from gateway.server.rest.router import Call
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import WITH_MANAGER
from jobmanagers.tasks import running_stream

_PAGE_ENTRIES = 10_000
PIECE_BYTES = 1 << 18  # a longer message is copied many times over as it arrives
_MAX_OUTPUT_BYTES = 1 << 20  # in one reply
_MAX_LISTING_BYTES = 32 << 20  # of paths, in a reply that is not paged
_BYTES = "application/octet-stream"
_POLL_SECONDS = 0.2  # between reads of a job's output while a client follows it


class Following(msgspec.Struct):
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0


class Paging(msgspec.Struct):
    path: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1)] | None = None
    after: str | None = None


@dataclass(frozen=True)
class FileCalls:
    """The handlers that read, write, list and remove a job's files."""

    reactor: Reactor
    database: Database
    job_control: JobControl
    lifecycle: Lifecycle
    access: FileAccess
    drafts: UploadDrafts
    config: Config

    async def download(self, call: Call) -> None:
        """Send a file, or the part of it that the Range header names, unless If-Range names another version."""
        job, exchange, path = await self.access.job(call), call.exchange, url_path(call)

        async def read(offset: int, size: int) -> Piece:
            question = ReadFile(job.request.description.directory, path, has_files(job), offset, size)
            return await self.access.ask(job, question, Piece)

        range_header, has_body = exchange.header("Range"), exchange.method != b"HEAD"
        piece = await read(0, PIECE_BYTES if has_body and not range_header else 0)
        is_same_version = exchange.header("If-Range") in ("", piece.etag)
        part = _range(range_header, piece.file_size) if is_same_version else None
        start, end = part or (0, piece.file_size)
        exchange.setHeader("Accept-Ranges", "bytes")
        exchange.setHeader("ETag", piece.etag)
        if part:
            exchange.setHeader("Content-Range", f"bytes {start}-{end - 1}/{piece.file_size}")
        exchange.start_reply(HTTPStatus.PARTIAL_CONTENT if part else HTTPStatus.OK, _BYTES, end - start)
        await exchange.send(piece.data)
        start += len(piece.data)
        while has_body and start < end:
            piece = await read(start, min(PIECE_BYTES, end - start))
            if not piece.data:
                raise JobError(Cause.UNUSABLE_FILE, "the file has shrunk")
            await exchange.send(piece.data)
            start += len(piece.data)

    async def upload(self, call: Call) -> None:
        """Receive a file. It is written to a draft in the spool, which is removed if the upload fails."""
        job, exchange = await self.access.job_for_upload(call), call.exchange
        path = inside(job.request.description.directory, url_path(call).decode(errors="surrogateescape"))
        self.access.check_size(exchange.length or 0)
        part = exchange.header("Content-Range")
        if part and part != f"bytes 0-{(exchange.length or 0) - 1}/{exchange.length}":
            raise HttpError(HTTPStatus.NOT_IMPLEMENTED, Cause.UNSUPPORTED, "send the whole file in one request")
        is_one_piece = exchange.length is not None and exchange.length < PIECE_BYTES
        async with nullcontext() if is_one_piece else self.drafts.draft_for(job) as draft:
            await self._receive(call, draft, executable=path in job.request.staging.executables)
        self.lifecycle.note_uploads(await self.access.job(call), [path])
        await self.database.saved()
        exchange.reply(HTTPStatus.OK)

    async def remove(self, call: Call) -> None:
        job = await self.access.job_to_change(call, "remove")
        question = RemoveFile(job.request.description.directory, url_path(call), has_files(job))
        await self.access.ask(job, question, type(None))
        call.exchange.reply(HTTPStatus.OK)

    async def entries(self, call: Call, path: bytes, depth: int | None) -> AsyncIterator[Entry]:
        """Yield the entry of `path` itself, and then what is in it, down to `depth` levels."""
        after = None
        while True:
            page = await self._page(call, path, depth, _PAGE_ENTRIES, after)
            for entry in page.entries:
                yield entry
            if page.is_last:
                return
            after = page.entries[-1].path

    async def all_entries(self, call: Call, path: bytes, depth: int | None) -> list[Entry]:
        """Return `entries` as a list. The list is in memory, so a folder with too many entries is refused."""
        entries, size = [], 0
        async for entry in self.entries(call, path, depth):
            entries.append(entry)
            size += len(entry.path)
            if len(entries) > self.config.limits.bulk_ids + 1 or size > _MAX_LISTING_BYTES:
                problem = f"the folder has more than {len(entries) - 2} entries, too many for one reply"
                raise JobError(Cause.LIMIT, f"{problem}; list it in pages, with ?limit= under /api")
        return entries

    async def listing(self, call: Call) -> None:
        """List the files under a path: all of them, or one page if the query has `limit`."""
        options, url = call.options(Paging), f"/api/jobs/{call.parts['id']}/files"
        # `path` and `after` are parsed again here, because a file's name need not be UTF-8, and `after` may be empty.
        query = call.exchange.uri.decode(errors="surrogateescape").partition("?")[2]
        names = dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))
        path, next_url = relative_path(names.get("path", "")), None
        if options.limit is None:
            entries = await self.all_entries(call, path, None)
        else:
            after = _bytes(names["after"]) if "after" in names else None
            page = await self._page(call, path, None, min(options.limit, _PAGE_ENTRIES), after)
            entries = page.entries
            if not page.is_last:
                next_url = f"{url}?path={quote(path)}&limit={options.limit}&after={quote(entries[-1].path)}"
        call.answer(file_list(url, entries, next_url))

    async def follow(self, call: Call) -> None:
        """Send stdout or stderr from an offset. If there is nothing new, wait for it as long as the query asks."""
        options, job = call.options(Following), await self.job_control.find(call.parts["id"], call.caller.identity)
        end = self.reactor.seconds() + min(options.wait, MAX_WAIT_SECONDS)
        while True:
            # The job's state is read before its file, so that its last output is not missed.
            piece = await self._read_stream(job, call.parts["stream"], options.offset, may_wait=options.wait > 0)
            if piece.data or job.has_ended or self.reactor.seconds() >= end or call.exchange.is_hurried:
                break
            job = await self.job_control.find(job.id, job.owner)
            if job.started_at:
                waiting = self.job_control.wait(job, lambda latest: latest.has_ended, _POLL_SECONDS)
            else:
                waiting = self.job_control.wait(job, _has_started, end - self.reactor.seconds())
            job = await call.exchange.long_poll(waiting) or job
        is_complete = job.has_ended and options.offset + len(piece.data) >= piece.file_size
        call.exchange.setHeader("Gridgate-Complete", str(is_complete).lower())
        call.exchange.start_reply(HTTPStatus.OK, _BYTES, len(piece.data))
        await call.exchange.send(piece.data)

    async def _read_stream(self, job: Job, name: str, offset: int, *, may_wait: bool) -> Piece:
        root, path = _stream(job, name)
        # Only a job that has exited is sure to have its streams. Otherwise they may not exist, or be on its machine.
        may_be_missing = not job.has_ended or job.outcome.exit_code is None
        inner = os.path.relpath(path, root).encode()
        question = ReadFile(root, inner, has_files(job), offset, _MAX_OUTPUT_BYTES, missing_is_empty=may_be_missing)
        try:
            return await self.access.ask(job, question, Piece)
        except JobError as error:
            if error.fault.cause is Cause.NOT_AUTHORISED:
                message = f"the job's {name}, {path} on the head node, leads out of its directory"
                raise JobError(Cause.NOT_AUTHORISED, message) from None
            if error.fault.cause is Cause.TRANSFER and may_wait and not job.has_ended:
                # A client retries after UNAVAILABLE, so it keeps following a running job through an outage.
                raise JobError(Cause.UNAVAILABLE, str(error)) from None
            raise

    async def _page(self, call: Call, path: bytes, depth: int | None, limit: int, after: bytes | None) -> Page:
        job = await self.access.job(call)
        question = ListFiles(job.request.description.directory, path, has_files(job), depth, limit, after)
        return await self.access.ask(job, question, Page)

    async def _receive(self, call: Call, draft: str | None, *, executable: bool) -> None:
        """Pass the request's body to the agent, piece by piece."""
        exchange, path, offset, last = call.exchange, url_path(call), 0, False
        while not last:
            data = await exchange.read(PIECE_BYTES)
            self.access.check_size(offset + len(data))
            last = len(data) < PIECE_BYTES
            needed_space = (self.config.limits.min_free_mib << 20) + max((exchange.length or 0) - offset, len(data))
            # A job that has been cleaned meanwhile must not get its directory back.
            job = await self.access.job(call)
            self.lifecycle.note_upload_progress(job)
            root = job.request.description.directory
            question = WriteFile(root, path, has_files(job), draft, offset, data, last, executable, needed_space)
            await self.access.ask(job, question, type(None))
            offset += len(data)


def url_path(call: Call) -> bytes:
    """Return the path that the URL names, relative to the job's directory."""
    return relative_path(unquote(call.parts.get("path", ""), errors="surrogateescape"))


def relative_path(path: str) -> bytes:
    """Check a relative path. The limit is the agent's: a job may create a longer path than a request may declare."""
    return _bytes(relative(path, MAX_PATH_LENGTH))


def file_list(url: str, entries: list[Entry], next_url: str | None) -> FileList:
    listing = FileList([], [], [], next_url)
    for entry in entries:
        path = entry.path.decode(errors="backslashreplace")
        if entry.problem:
            listing.skipped.append(Skipped(path, entry.problem, entry.unreadable))
        elif not entry.is_folder:
            file_url = f"{url}/{quote(entry.path)}"
            record = FileRecord(
                path, file_url, entry.size, entry.modified, entry.executable, entry.is_input, entry.etag
            )
            listing.files.append(record)
        elif entry.is_empty_folder and path:
            listing.empty_folders.append(path)
    return listing


def _bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _has_started(job: Job) -> bool:
    return job.has_ended or job.started_at is not None


def _stream(job: Job, name: str) -> tuple[str, str]:
    """Return the folder that the file of stdout or stderr must be inside, and the file's path."""
    if name not in STREAMS:
        raise JobError(Cause.UNUSABLE_FILE, "a job's output is stdout or stderr")
    if job.tasks:
        raise JobError(Cause.UNUSABLE_FILE, f"an array has no {name} of its own; name one of its tasks, as {job.id}.N")
    description = job.request.description
    path = os.path.normpath(description.stdout if name == "stdout" else description.stderr)
    if path == os.devnull:
        raise JobError(Cause.UNUSABLE_FILE, f"the job keeps no {name}, since its description names no file for it")
    if any(entry.path == path and entry.tag for entry in job.request.staging.cache_entries):
        raise JobError(Cause.UNUSABLE_FILE, f"the job's {name} is in the GASS cache; use globus-job-get-output")
    if job.released and path.startswith(f"{description.spool}/"):
        raise JobError(Cause.UNUSABLE_FILE, EXPIRED)
    if description.writes_beside_spool and job.state in WITH_MANAGER and path.startswith(description.spool):
        return os.path.dirname(description.spool), running_stream(description, path)
    is_spooled = path in map(Spool(description.spool).file, STREAMS)
    root = description.spool if is_spooled else description.directory
    return root, path


def _range(header: str, size: int) -> tuple[int, int] | None:
    """Return the start and end of a single byte range, or None. HTTP says to ignore any other Range header."""
    match = re.fullmatch(r"bytes=(?:([0-9]{1,19})-([0-9]{0,19})|-([0-9]{1,19}))", header)
    if not match:
        return None
    first, last, suffix_length = match.groups()
    if last and int(last) < int(first):
        return None
    start = int(first) if first else max(size - int(suffix_length), 0)
    if start >= size:
        status, headers = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, {"Content-Range": f"bytes */{size}"}
        raise HttpError(status, Cause.BAD_VALUE, f"the file has only {size} bytes", headers)
    end = min(int(last) + 1, size) if last else size
    return start, end
