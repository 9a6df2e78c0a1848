"""ARC's listings of a job's directory: WebDAV's PROPFIND for ARC's clients, and a plain list for a GET."""

import os
from collections.abc import AsyncIterator
from email.utils import formatdate
from http import HTTPStatus
from urllib.parse import quote

from gateway.agent.messages import Entry
from gateway.server.rest.arc import wire
from gateway.server.rest.files import FileCalls, url_path
from gateway.server.rest.router import Call
from infoprovider.formats.wording import timestamp
from jobmanagers.faults import Cause, JobError


async def get(files: FileCalls, call: Call) -> None:
    """Send a file, or list a folder."""
    top, *entries = await files.all_entries(call, url_path(call), 1)
    _check(top)
    if not top.is_folder:
        await files.download(call)
        return
    plain: list[wire.Record] = [{"name": _name(entry), "size": entry.size} for entry in entries if not entry.is_folder]
    folders: list[wire.Record] = [{"name": _name(entry)} for entry in entries if entry.is_folder]
    await wire.send(call, "list", {"file": plain, "dir": folders})


async def propfind(files: FileCalls, call: Call) -> None:
    """List a folder as WebDAV does."""
    # The body names the wanted properties. There are so few that all are sent.
    await call.body()
    depth = {"0": 0, "1": 1}.get(call.exchange.header("Depth"))
    base = call.exchange.path.decode("latin-1").partition("/session")[0]
    # ARC's clients use an href as a file name without decoding it, and would escape it a second time.
    encode_path = _text if call.exchange.header("User-Agent") == "ARC" else quote

    async def responses() -> AsyncIterator[wire.Record]:
        async for entry in files.entries(call, url_path(call), depth):
            # A link or special file is listed as a file. Fetching it fails, so `arcget` keeps the job.
            if entry.unreadable:
                _check(entry)
            yield _response(f"{base}/session/{encode_path(entry.path)}", entry)

    await wire.send_xml_records(call, HTTPStatus.OK, "{DAV:}multistatus", "response", responses())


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
