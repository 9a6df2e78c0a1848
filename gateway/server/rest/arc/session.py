"""ARC's listings of a job's directory: WebDAV's PROPFIND for ARC's clients, and a plain list for a GET."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from email.utils import formatdate
from http import HTTPStatus
from pathlib import PurePosixPath
from urllib.parse import quote

from gateway.agent.messages import Entry
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.job import Job
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.diagnostics import NAMES, Diagnostics
from gateway.server.rest.files import FileCalls, url_path
from gateway.server.rest.router import Call
from infoprovider.formats.wording import timestamp
from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class SessionCalls:
    """The handlers that read a job's directory. If the job names a `gmlog` folder, its diagnostic files are in it."""

    files: FileCalls
    job_control: JobControl
    diagnostics: Diagnostics

    async def get(self, call: Call) -> None:
        """Send a file, or list a folder."""
        job, path = await self.job_control.find(call.parts["id"], call.caller.identity), url_path(call)
        if name := _diagnostic_paths(job).get(path):
            call.exchange.reply(HTTPStatus.OK, await self.diagnostics.read(job, name))
            return
        if path == _log_folder(job):
            entries = [entry async for entry in self._entries(call, path, 1)]
            top = next(entry for entry in entries if entry.path == path)
            entries.remove(top)
        else:
            top, *entries = await self.files.all_entries(call, path, 1)
        _check(top)
        if not top.is_folder:
            await self.files.download(call)
            return
        plain = [wire.Text(_name(entry), size=str(entry.size)) for entry in entries if not entry.is_folder]
        folders = [_name(entry) for entry in entries if entry.is_folder]
        # pyarcrest looks for folders under another key, and would leave them behind.
        for_pyarcrest = folders if folders and not wire.wants_xml(call) else None
        await wire.send(call, "list", {"file": plain, "dir": folders, "dirs": for_pyarcrest})

    async def propfind(self, call: Call) -> None:
        """List a folder as WebDAV does."""
        # The body names the wanted properties. There are so few that all are sent.
        await call.body()
        depth = {"0": 0, "1": 1}.get(call.exchange.header("Depth"))
        base = call.exchange.path.decode("latin-1").partition("/session")[0]
        # ARC's clients use an href as a file name without decoding it, and would escape it a second time.
        encode_path = _text if call.exchange.header("User-Agent") == "ARC" else quote

        async def responses() -> AsyncIterator[wire.Record]:
            async for entry in self._entries(call, url_path(call), depth):
                # A link or special file is listed as a file. Fetching it fails, so `arcget` keeps the job.
                if entry.unreadable:
                    _check(entry)
                yield _response(f"{base}/session/{encode_path(entry.path)}", entry)

        await wire.send_xml_records(call, HTTPStatus.OK, "{DAV:}multistatus", "response", responses())

    async def _entries(self, call: Call, path: bytes, depth: int | None) -> AsyncIterator[Entry]:
        """Yield the entries of the job's files, and then those of its log folder, which `arcget` fetches too."""
        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        log = {entry.path: entry for entry in await self._log_entries(job) if _is_within(entry.path, path, depth)}
        try:
            async for entry in self.files.entries(call, path, depth):
                if entry.path not in log:
                    yield entry
        except JobError:
            if path not in log:
                raise
        for entry in log.values():
            yield entry

    async def _log_entries(self, job: Job) -> list[Entry]:
        """Return the entries of the log folder and its files, or none if the job names no such folder."""
        if (folder := _log_folder(job)) is None:
            return []
        modified = job.ended_at or job.submitted_at
        entries = [Entry(folder, is_folder=True, modified=modified)]
        for path, name in _diagnostic_paths(job).items():
            if content := await self.diagnostics.read(job, name):
                entries.append(Entry(path, size=len(content), modified=modified))
        return entries


def _log_folder(job: Job) -> bytes | None:
    name = job.request.log_folder and job.request.relative_name(job.request.log_folder)
    return os.fsencode(name) if name else None


def _diagnostic_paths(job: Job) -> dict[bytes, str]:
    """Return the names of the diagnostic files, by their paths in the job's directory."""
    folder = _log_folder(job)
    return {os.path.join(folder, name.encode()): name for name in NAMES} if folder else {}


def _is_within(path: bytes, top: bytes, depth: int | None) -> bool:
    """Tell whether a listing of `top`, down to `depth` levels, includes the path."""
    names, top_names = PurePosixPath(os.fsdecode(path)).parts, PurePosixPath(os.fsdecode(top)).parts
    return names[: len(top_names)] == top_names and (depth is None or len(names) - len(top_names) <= depth)


def _check(entry: Entry) -> None:
    """Raise `JobError` if the agent reported a problem with the entry."""
    if entry.problem:
        raise JobError(Cause.UNUSABLE_FILE, f"{_text(entry.path)[:200]}: {entry.problem}")


def _response(url: str, entry: Entry) -> wire.Record:
    """Return WebDAV's `response` element for one entry."""
    # ARC's clients recognise the folder that they asked about only by its final slash.
    url = url.rstrip("/")
    if entry.is_folder:
        url += "/"
    properties: wire.Record = {
        "displayname": _name(entry),
        "resourcetype": {"collection": {}} if entry.is_folder else {},
        "getcontentlength": None if entry.is_folder else entry.size,
        "getlastmodified": formatdate(entry.modified, usegmt=True),
        "creationdate": timestamp(entry.modified),
    }
    return {"href": url, "propstat": {"prop": properties, "status": "HTTP/1.1 200 OK"}}


def _name(entry: Entry) -> str:
    return _text(os.path.basename(entry.path))


def _text(path: bytes) -> str:
    return path.decode(errors="replace")
