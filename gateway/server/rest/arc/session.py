"""ARC's listings of a job's directory: WebDAV's for its clients, and a plain one for a GET of a folder."""

import os
from collections.abc import AsyncIterator
from email.utils import formatdate
from http import HTTPStatus
from urllib.parse import quote

from gateway.agent.messages import Entry
from gateway.server.rest.arc import wire
from gateway.server.rest.files import FileCalls
from gateway.server.rest.router import Call
from infoprovider.formats.wording import timestamp
from jobmanagers.faults import Cause, JobError


class SessionCalls:
    def __init__(self, files: FileCalls) -> None:
        self._files = files

    async def get(self, call: Call) -> None:
        top, *entries = await self._files.all_entries(call, 1)
        _check(top)
        if not top.is_folder:
            await self._files.download(call)
            return
        files: list[wire.Record] = [{"name": _name(each), "size": each.size} for each in entries if not each.is_folder]
        folders: list[wire.Record] = [{"name": _name(each)} for each in entries if each.is_folder]
        await wire.send(call, "list", {"file": files, "dir": folders})

    async def propfind(self, call: Call) -> None:
        # The body names the properties that are wanted, and there are so few that all are given.
        await call.body()
        depth = {"0": 0, "1": 1}.get(call.exchange.header("Depth"))
        base = call.exchange.path.decode("latin-1").partition("/session")[0]
        # ARC's clients take an href for a name as it stands, and would escape it a second time.
        spell = _text if call.exchange.header("User-Agent") == "ARC" else quote

        async def responses() -> AsyncIterator[wire.Record]:
            async for entry in self._files.entries(call, depth):
                # A link or special file is offered as a file. To fetch it fails, so `arcget` keeps the job.
                if entry.unreadable:
                    _check(entry)
                yield _response(f"{base}/session/{spell(entry.path)}", entry)

        await wire.send_xml_records(call, HTTPStatus.OK, "{DAV:}multistatus", "response", responses())


def _check(entry: Entry) -> None:
    if entry.problem:
        raise JobError(Cause.UNUSABLE_FILE, f"{_text(entry.path)[:200]}: {entry.problem}")


def _response(url: str, entry: Entry) -> wire.Record:
    # ARC's clients know the folder that they asked about only by its final slash.
    url = url.rstrip("/") + "/" * entry.is_folder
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
