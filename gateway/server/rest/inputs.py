"""Uploads by content: a client offers a job's files, and sends only what its owner's store lacks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from http import HTTPStatus

from gateway.agent.messages import Chunk, OfferInputs, Upload, WriteInputs
from gateway.config import Config
from gateway.languages.session_files import inside
from gateway.model.uploads import MAX_FILES_AT_ONCE, MAX_UNSTORED_BYTES, InputFile, InputFiles, MissingFiles
from gateway.server.jobs.database import Database
from gateway.server.jobs.input_stores import InputStores
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.exchange import Exchange
from gateway.server.rest.file_access import FileAccess
from gateway.server.rest.files import PIECE_BYTES
from gateway.server.rest.router import Call, read_json
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

_MAX_CHUNKS = 500  # in one message to the agent


@dataclass(frozen=True)
class InputCalls:
    """The handlers of a job's `inputs`. Both skip a file that the job no longer waits for, so a repeat is harmless."""

    access: FileAccess
    database: Database
    lifecycle: Lifecycle
    input_stores: InputStores
    config: Config

    async def offer(self, call: Call) -> None:
        """Give the job the offered files that the store has, and answer with the others."""
        job = await self.access.job_for_upload(call)
        offered = (await call.document(InputFiles)).files
        awaited = self._awaited(job, offered)
        missing = [InputFile(file.path, file.size, file.sha256) for file in awaited]
        async with self._using_store(job, awaited):
            job = await self.access.job(call)
            if awaited and job.request.input_store and job.state is State.ACCEPTED:
                question = OfferInputs(job.request.input_store, _root(job), list(awaited.values()))
                offsets = dict(zip(awaited, await self.access.ask(job, question, list[int | None]), strict=False))
                missing = [
                    InputFile(file.path, file.size, file.sha256, offset)
                    for file, offset in offsets.items()
                    if offset is not None
                ]
                await self._note_arrived(call, [file for file, offset in offsets.items() if offset is None])
        call.answer(MissingFiles(missing))

    async def receive(self, call: Call) -> None:
        """Receive a list of files on one line, and then their bytes. What has arrived of a stored file is kept."""
        job, body = await self.access.job_for_upload(call), _Body(call.exchange)
        sent = read_json(await body.line(call.max_bytes), InputFiles).files
        awaited = self._awaited(job, sent)
        for file in sent:
            _check_sendable(file)
        if job.request.input_store is None:
            raise JobError(Cause.UNSUPPORTED, "the job is from before the gateway's upgrade; PUT each of its files")
        remaining = sum(file.size - file.offset for file in sent)
        async with self._using_store(job, awaited):
            async for chunks in _batches(body, sent, awaited):
                # A job that has been cleaned or has started meanwhile must not get the files.
                latest = await self.access.job(call)
                self.lifecycle.note_upload_progress(latest)
                if latest.state is State.ACCEPTED:
                    room = (self.config.limits.min_free_mib << 20) + remaining
                    await self.access.ask(
                        job, WriteInputs(job.request.input_store, _root(job), chunks, room), type(None)
                    )
                remaining -= sum(len(chunk.data) for chunk in chunks)
        await self._note_arrived(call, list(awaited))
        call.exchange.reply(HTTPStatus.OK)

    def _awaited(self, job: Job, files: list[InputFile]) -> dict[InputFile, Upload]:
        """Return the files that the job waits for, each as its agent knows it. Raises `JobError` for a bad one."""
        if len(files) > MAX_FILES_AT_ONCE:
            raise JobError(Cause.LIMIT, f"the request names more files than the limit of {MAX_FILES_AT_ONCE}")
        root, staging = _root(job), job.request.staging
        declared, arrived, executables = set(staging.uploads), set(job.uploaded), set(staging.executables)
        awaited, named = {}, set()
        for file in files:
            path = inside(root, file.path)
            if path not in declared:
                raise JobError(Cause.BAD_VALUE, f"{file.path!r} is not among the job's uploads")
            if path in named:
                raise JobError(Cause.BAD_VALUE, f"{file.path!r} is named twice")
            named.add(path)
            self.access.check_size(file.size)
            if path not in arrived:
                inner = path.removeprefix(f"{root}/").encode()
                awaited[file] = Upload(inner, file.size, file.sha256 or "", path in executables)
        return awaited

    def _using_store(self, job: Job, awaited: dict[InputFile, Upload]) -> AbstractAsyncContextManager[None]:
        if job.request.input_store and any(file.sha256 for file in awaited):
            return self.input_stores.using(job, job.request.input_store)
        return nullcontext()

    async def _note_arrived(self, call: Call, files: list[InputFile]) -> None:
        job = await self.access.job(call)
        self.lifecycle.note_uploads(job, [inside(_root(job), file.path) for file in files])
        await self.database.saved()


class _Body:
    """A request's body, read first as a line and then as pieces of given sizes."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._ahead = bytearray()

    async def line(self, limit: int) -> bytes:
        while b"\n" not in self._ahead and len(self._ahead) <= limit:
            if not (piece := await self._exchange.read(PIECE_BYTES)):
                raise JobError(Cause.SYNTAX, "the request must start with the list of files, and a newline after it")
            self._ahead += piece
        line, _, self._ahead = self._ahead.partition(b"\n")
        if len(line) > limit:
            raise JobError(Cause.LIMIT, f"the list of files is longer than the limit of {limit} bytes")
        return bytes(line)

    async def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end."""
        piece = bytes(self._ahead[:size])
        del self._ahead[:size]
        return piece + await self._exchange.read(size - len(piece))


async def _batches(body: _Body, sent: list[InputFile], awaited: dict[InputFile, Upload]) -> AsyncIterator[list[Chunk]]:
    """Cut the body into chunks of the awaited files, and yield as many at a time as one message should have."""
    chunks: list[Chunk] = []
    size = 0
    for file in sent:
        # A file with nothing left to send has one empty chunk.
        for offset in range(file.offset, file.size, PIECE_BYTES) or [file.offset]:
            if size >= PIECE_BYTES or len(chunks) >= _MAX_CHUNKS:
                yield chunks
                chunks, size = [], 0
            wanted = min(PIECE_BYTES, file.size - offset)
            if len(data := await body.read(wanted)) < wanted:
                raise JobError(Cause.BAD_VALUE, f"the request ends before all of {file.path!r} has come")
            if file in awaited:
                chunks.append(Chunk(awaited[file], offset, data))
                size += len(data)
    if await body.read(1):
        raise JobError(Cause.BAD_VALUE, "the request has more bytes than the sizes of its files add up to")
    if chunks:
        yield chunks


def _check_sendable(file: InputFile) -> None:
    if file.offset > file.size:
        raise JobError(Cause.BAD_VALUE, f"the offset of {file.path!r} is beyond its size")
    if not file.sha256 and (file.offset or file.size > MAX_UNSTORED_BYTES):
        message = f"{file.path!r} needs its sha256, since it has an offset or more than {MAX_UNSTORED_BYTES} bytes"
        raise JobError(Cause.BAD_VALUE, message)


def _root(job: Job) -> str:
    return job.request.description.directory
