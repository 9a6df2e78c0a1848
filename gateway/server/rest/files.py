"""A job's files over HTTPS. Each piece goes between the client and the account's agent, and is kept nowhere else."""

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl, quote, unquote

import msgspec

from gateway.agent.messages import (
    LONGEST_PATH,
    DropDraft,
    Entry,
    ListFiles,
    Page,
    Piece,
    ReadFile,
    RemoveFile,
    SessionQuestion,
    WriteFile,
)
from gateway.config import Config
from gateway.languages.session_files import inside, relative
from gateway.model.documents import MAX_WAIT_SECONDS, FileList, FileRecord, Skipped
from gateway.model.request import STREAMS, Spool
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.exchange import HttpError
from gateway.server.rest.router import Call
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")

_PAGE_ENTRIES = 10_000
_PIECE = 1 << 18  # a longer message is copied many times over as it arrives
_MAX_OUTPUT = 1 << 20  # in one reply
_LONGEST_LISTING = 32 << 20  # bytes of paths, in a reply that is not paged
_BYTES = "application/octet-stream"
_EXPIRED = "the job's files have expired"
_LOOK_SECONDS = 0.2  # between looks at the output of a job that is followed


class Following(msgspec.Struct):
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0


class Paging(msgspec.Struct):
    path: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1)] | None = None
    after: str | None = None


class FileCalls:
    def __init__(
        self,
        reactor: Reactor,
        database: Database,
        job_control: JobControl,
        lifecycle: Lifecycle,
        agents: Agents,
        config: Config,
    ) -> None:
        self._reactor = reactor
        self._database = database
        self._job_control = job_control
        self._lifecycle = lifecycle
        self._agents = agents
        self._limits = config.limits

    async def download(self, call: Call) -> None:
        job, exchange, path = await self._job(call), call.exchange, _bytes(_path(call))

        async def read(offset: int, size: int) -> Piece:
            question = ReadFile(job.request.description.directory, path, _has_files(job), offset, size)
            return await self._ask(job, question, Piece)

        wanted, has_body = exchange.header("Range"), exchange.method != b"HEAD"
        piece = await read(0, _PIECE if has_body and not wanted else 0)
        part = _range(wanted, piece.file_size)
        start, end = part or (0, piece.file_size)
        exchange.setHeader("Accept-Ranges", "bytes")
        if part:
            exchange.setHeader("Content-Range", f"bytes {start}-{end - 1}/{piece.file_size}")
        exchange.start_reply(HTTPStatus.PARTIAL_CONTENT if part else HTTPStatus.OK, _BYTES, end - start)
        await exchange.send(piece.data)
        start += len(piece.data)
        while has_body and start < end:
            if not (data := (await read(start, min(_PIECE, end - start))).data):
                raise JobError(Cause.UNUSABLE_FILE, "the file has shrunk")
            await exchange.send(data)
            start += len(data)

    async def upload(self, call: Call) -> None:
        job, exchange = await self._job(call), call.exchange
        path = inside(job.request.description.directory, _path(call))
        self._check_size(exchange.length or 0)
        self._lifecycle.note_upload_progress(job)
        part = exchange.header("Content-Range")
        if part and part != f"bytes 0-{(exchange.length or 0) - 1}/{exchange.length}":
            raise HttpError(HTTPStatus.NOT_IMPLEMENTED, Cause.UNSUPPORTED, "send the whole file in one request")
        draft = Spool(job.request.description.spool).file(f"upload-{secrets.token_hex(8)}")
        try:
            await self._receive(call, draft, executable=path in job.request.staging.executables)
        except (JobError, ConnectionError):
            with suppress(JobError):
                await self._agents.call(job.account, DropDraft(draft))
            raise
        self._lifecycle.note_upload(await self._job(call), path)
        await self._database.saved()
        exchange.reply(HTTPStatus.OK)

    async def remove(self, call: Call) -> None:
        job = await self._job(call)
        question = RemoveFile(job.request.description.directory, _bytes(_path(call)), _has_files(job))
        await self._ask(job, question, type(None))
        call.exchange.reply(HTTPStatus.OK)

    async def entries(self, call: Call, depth: int | None, path: bytes | None = None) -> AsyncIterator[Entry]:
        """Yield the path itself, by default that of the URL, and then what is in it."""
        if path is None:
            path = _bytes(_path(call))
        after = None
        while True:
            page = await self._page(call, path, depth, _PAGE_ENTRIES, after)
            for entry in page.entries:
                yield entry
            if page.is_last:
                return
            after = page.entries[-1].path

    async def all_entries(self, call: Call, depth: int | None, path: bytes | None = None) -> list[Entry]:
        """Gather `entries` for a reply that is made in memory, and so has a limit."""
        gathered, size = [], 0
        async for entry in self.entries(call, depth, path):
            gathered.append(entry)
            size += len(entry.path)
            if len(gathered) > self._limits.bulk_ids + 1 or size > _LONGEST_LISTING:
                problem = f"the folder has more than {len(gathered) - 2} entries, too many for one reply"
                raise JobError(Cause.LIMIT, f"{problem}; list it in pages, with ?limit= under /api")
        return gathered

    async def listing(self, call: Call) -> None:
        asked, url = call.options(Paging), f"/api/jobs/{call.parts['id']}/files"
        # These two are read again, because a file's name need not be UTF-8, and `after` may be empty.
        query = call.exchange.uri.decode(errors="surrogateescape").partition("?")[2]
        names = dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))
        path, following = _bytes(_relative(names.get("path", ""))), None
        if asked.limit is None:
            entries = await self.all_entries(call, None, path)
        else:
            after = _bytes(names["after"]) if "after" in names else None
            page = await self._page(call, path, None, min(asked.limit, _PAGE_ENTRIES), after)
            entries = page.entries
            if not page.is_last:
                following = f"{url}?path={quote(path)}&limit={asked.limit}&after={quote(entries[-1].path)}"
        call.answer(_file_list(url, entries, following))

    async def follow(self, call: Call) -> None:
        asked, job = call.options(Following), await self._job_control.find(call.parts["id"], call.caller.identity)
        end = self._reactor.seconds() + min(asked.wait, MAX_WAIT_SECONDS)
        while True:
            # The job is looked at before its file, so that nothing written at its very end is missed.
            piece = await self._read_stream(job, call.parts["stream"], asked.offset, may_wait=asked.wait > 0)
            if piece.data or job.has_ended or self._reactor.seconds() >= end:
                break
            job = await self._job_control.find(job.id, job.owner)
            if job.started_at:
                job = await self._job_control.wait(job, lambda latest: latest.has_ended, _LOOK_SECONDS)
            else:
                job = await self._job_control.wait(job, _has_begun, end - self._reactor.seconds())
        is_complete = job.has_ended and asked.offset + len(piece.data) >= piece.file_size
        call.exchange.setHeader("Gridgate-Complete", str(is_complete).lower())
        call.exchange.start_reply(HTTPStatus.OK, _BYTES, len(piece.data))
        await call.exchange.send(piece.data)

    async def _read_stream(self, job: Job, name: str, offset: int, *, may_wait: bool) -> Piece:
        root, path = _stream(job, name)
        # A job that has exited has made its streams. Any other may not have, or they may still be on its machine.
        may_be_missing = not job.has_ended or job.outcome.exit_code is None
        inner = os.path.relpath(path, root).encode()
        question = ReadFile(root, inner, _has_files(job), offset, _MAX_OUTPUT, missing_is_empty=may_be_missing)
        try:
            return await self._ask(job, question, Piece)
        except JobError as error:
            if error.fault.cause is Cause.NOT_AUTHORISED:
                message = f"the job's {name}, {path} on the head node, leads out of its directory"
                raise JobError(Cause.NOT_AUTHORISED, message) from None
            if error.fault.cause is Cause.TRANSFER and may_wait and not job.has_ended:
                # A client asks again after this cause, so it follows a running job through an outage.
                raise JobError(Cause.UNAVAILABLE, str(error)) from None
            raise

    async def _page(self, call: Call, path: bytes, depth: int | None, limit: int, after: bytes | None) -> Page:
        job = await self._job(call)
        question = ListFiles(job.request.description.directory, path, _has_files(job), depth, limit, after)
        return await self._ask(job, question, Page)

    async def _ask(self, job: Job, question: SessionQuestion, answer_type: type[T]) -> T:
        try:
            return await self._agents.ask(job.account, question, answer_type)
        except JobError as error:
            if error.fault.cause is Cause.TRANSFER:
                raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, Cause.TRANSFER, str(error)) from None
            raise

    async def _receive(self, call: Call, draft: str, *, executable: bool) -> None:
        exchange, path, offset, last = call.exchange, _bytes(_path(call)), 0, False
        while not last:
            data = await exchange.read(_PIECE)
            self._check_size(offset + len(data))
            last = len(data) < _PIECE
            room = (self._limits.min_free_mib << 20) + max((exchange.length or 0) - offset, len(data))
            # A job that has been cleaned meanwhile must not get its directory back.
            job = await self._job(call)
            self._lifecycle.note_upload_progress(job)
            root = job.request.description.directory
            question = WriteFile(root, path, _has_files(job), draft, offset, data, last, executable, room)
            await self._ask(job, question, type(None))
            offset += len(data)

    def _check_size(self, size: int) -> None:
        if size > self._limits.upload_mib << 20:
            raise JobError(Cause.LIMIT, f"the file is larger than the limit of {self._limits.upload_mib} MiB")

    async def _job(self, call: Call) -> Job:
        job = await self._job_control.find(call.parts["id"], call.caller.identity)
        if not job.request.has_session:
            raise JobError(Cause.UNUSABLE_FILE, "the job has no directory of its own, so its files cannot be reached")
        if job.released:
            raise JobError(Cause.UNUSABLE_FILE, _EXPIRED)
        return job


def _path(call: Call) -> str:
    return _relative(unquote(call.parts.get("path", ""), errors="surrogateescape"))


def _relative(path: str) -> str:
    """A job may make a longer path than a request may declare."""
    return relative(path, LONGEST_PATH)


def _has_files(job: Job) -> bool:
    """Whether the job's directory is known to have been made."""
    outcome = job.outcome
    has_run = job.started_at is not None or outcome.exit_code is not None or outcome.signal is not None
    return has_run or bool(job.uploaded)


def _file_list(url: str, entries: list[Entry], following: str | None) -> FileList:
    listing = FileList([], [], [], following)
    for entry in entries:
        path = entry.path.decode(errors="backslashreplace")
        if entry.problem:
            listing.skipped.append(Skipped(path, entry.problem, entry.unreadable))
        elif not entry.is_folder:
            own_url = f"{url}/{quote(entry.path)}"
            listing.files.append(
                FileRecord(path, own_url, entry.size, entry.modified, entry.executable, entry.is_input)
            )
        elif entry.is_empty_folder and path:
            listing.empty_folders.append(path)
    return listing


def _bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _has_begun(job: Job) -> bool:
    return job.has_ended or job.started_at is not None


def _stream(job: Job, name: str) -> tuple[str, str]:
    """The folder that the stream's file must be beneath, and its path."""
    if name not in STREAMS:
        raise JobError(Cause.UNUSABLE_FILE, "a job's output is stdout or stderr")
    description = job.request.description
    path = os.path.normpath(description.stdout if name == "stdout" else description.stderr)
    if path == os.devnull:
        raise JobError(Cause.UNUSABLE_FILE, f"the job keeps no {name}, since its description names no file for it")
    if any(entry.path == path and entry.tag for entry in job.request.staging.cache_entries):
        raise JobError(Cause.UNUSABLE_FILE, f"the job's {name} is in the GASS cache; use globus-job-get-output")
    if job.released and path.startswith(f"{description.spool}/"):
        raise JobError(Cause.UNUSABLE_FILE, _EXPIRED)
    is_spooled = path in map(Spool(description.spool).file, STREAMS)
    return description.spool if is_spooled else description.directory, path


def _range(header: str, size: int) -> tuple[int, int] | None:
    """The start and the end of one range. HTTP has any other header passed over, for the whole file."""
    asked = re.fullmatch(r"bytes=(?:([0-9]{1,19})-([0-9]{0,19})|-([0-9]{1,19}))", header)
    if not asked or (asked[2] and int(asked[2]) < int(asked[1])):
        return None
    start = int(asked[1]) if asked[1] else max(size - int(asked[3]), 0)
    if start >= size:
        status, headers = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, {"Content-Range": f"bytes */{size}"}
        raise HttpError(status, Cause.BAD_VALUE, f"the file has only {size} bytes", headers)
    return start, min(int(asked[2]) + 1, size) if asked[2] else size
