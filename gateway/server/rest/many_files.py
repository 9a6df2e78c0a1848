"""Many small files in one reply, of one job or of many, so that a client needs no round trip for each."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from gateway.agent.messages import Entry, ListFiles, Page, Piece, ReadSmallFiles
from gateway.model.documents import MAX_CONTENTS_BYTES, Content, Contents, ContentsQuery, FileList, FilesQuery, JobFiles
from gateway.server.jobs.job import Job
from gateway.server.rest.api import Api
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.file_access import FileAccess, has_files
from gateway.server.rest.files import file_list, relative_path
from gateway.server.rest.router import Call, problem
from jobmanagers.faults import Cause, Fault, JobError

_MAX_JOBS = 1000
_AT_ONCE = 20  # jobs whose files are in memory, and for which other calls to the agent may have to wait
_MAX_ENTRIES = 100  # of one job
_MAX_CONTENT_BYTES = 1 << 16  # of one job


@dataclass(frozen=True)
class ManyFileCalls:
    """What these handlers leave out, a client gets from the routes for one job and one file."""

    api: Api
    access: FileAccess
    bulk: Bulk

    async def of_one_job(self, call: Call) -> None:
        paths, job = (await call.document(ContentsQuery)).paths, await self.access.job(call)
        as_asked = {relative_path(path): path for path in paths}
        pieces = await self._read(job, list(as_asked), MAX_CONTENTS_BYTES)
        call.answer(Contents({as_asked[path]: Content(piece.etag, piece.data) for path, piece in pieces.items()}))

    async def of_many_jobs(self, call: Call) -> None:
        query = await call.document(FilesQuery)
        if len(query.ids) > _MAX_JOBS:
            raise JobError(Cause.LIMIT, f"the request names {len(query.ids)} jobs, and the limit is {_MAX_JOBS}")

        async def describe(found: Found) -> JobFiles:
            job_id, job = found
            if isinstance(job, Fault):
                return JobFiles(job_id, error=problem(job))
            with suppress(JobError):
                if entries := await self._entries(job):
                    contents = await self._contents(job, entries) if query.contents else {}
                    listing = file_list(f"/api/jobs/{job.id}/files", entries, None)
                    return JobFiles(job_id, self.api.record(job), listing, contents)
            never_ran = job.has_ended and not has_files(job)
            return JobFiles(job_id, self.api.record(job), FileList([]) if never_ran else None)

        async def results() -> AsyncIterator[object]:
            for start in range(0, len(query.ids), _AT_ONCE):
                ids = query.ids[start : start + _AT_ONCE]
                found = [each async for each in self.bulk.look_up(call.caller.identity, ids)]
                async for _, result in self.bulk.map(found, describe):
                    yield result

        await call.answer_list("results", results())

    async def _entries(self, job: Job) -> list[Entry]:
        """List the directory of a job that has run and ended, unless it is too large."""
        if not (job.has_ended and job.request.has_session and has_files(job)) or job.released:
            return []
        question = ListFiles(job.request.description.directory, b"", True, None, _MAX_ENTRIES, None)
        page = await self.access.ask(job, question, Page)
        return page.entries if page.is_last else []

    async def _contents(self, job: Job, entries: list[Entry]) -> dict[str, bytes]:
        """Return as many of the job's small results as fit, by their paths."""
        paths, room = [], _MAX_CONTENT_BYTES
        for entry in entries:
            if 0 < entry.size <= room and not (entry.is_folder or entry.is_input or entry.problem):
                paths.append(entry.path)
                room -= entry.size
        pieces = await self._read(job, paths, _MAX_CONTENT_BYTES) if paths else {}
        etags = {entry.path: entry.etag for entry in entries}
        found = {}
        for path, piece in pieces.items():
            with suppress(UnicodeDecodeError):  # JSON cannot name such a file.
                if piece.etag == etags.get(path):
                    found[path.decode()] = piece.data
        return found

    async def _read(self, job: Job, paths: list[bytes], size: int) -> dict[bytes, Piece]:
        """Return those of the files that fit in `size` bytes and can be read."""
        question = ReadSmallFiles(job.request.description.directory, b"", has_files(job), paths, size)
        return await self.access.ask(job, question, dict[bytes, Piece])
