"""ARC's listings of a job's directory: WebDAV's for its clients, and a plain one for a GET of a folder."""

import os
from email.utils import formatdate
from http import HTTPStatus
from urllib.parse import quote

from gateway.agent.messages import Entry
from gateway.arc import wire
from gateway.web.files import Files
from gateway.web.router import Call
from infoprovider.formats.wording import timestamp


class SessionCalls:
    def __init__(self, files: Files) -> None:
        self._files = files

    async def get(self, call: Call) -> None:
        top, *entries = await self._files.entries(call, 1)
        if not top.is_folder:
            await self._files.download(call)
            return
        files = [{"name": _name(each), "size": each.size} for each in entries if not each.is_folder]
        wire.send(call, "list", {"file": files, "dir": [{"name": _name(each)} for each in entries if each.is_folder]})

    async def propfind(self, call: Call) -> None:
        # The body names the properties that are wanted, and there are so few that all are given.
        await call.body()
        entries = await self._files.entries(call, {"0": 0, "1": 1}.get(call.exchange.header("Depth")))
        base = call.exchange.path.decode("latin-1").partition("/session")[0]
        responses = [_response(f"{base}/session/{quote(each.path)}", each) for each in entries]
        call.exchange.reply(HTTPStatus.OK, wire.as_xml("{DAV:}multistatus", {"response": responses}), wire.XML)


def _response(url: str, entry: Entry) -> wire.Record:
    properties: wire.Record = {
        "displayname": _name(entry),
        "resourcetype": {"collection": {}} if entry.is_folder else {},
        "getcontentlength": None if entry.is_folder else entry.size,
        "getlastmodified": formatdate(entry.modified, usegmt=True),
        "creationdate": timestamp(entry.modified),
    }
    return {"href": url, "propstat": {"prop": properties, "status": "HTTP/1.1 200 OK"}}


def _name(entry: Entry) -> str:
    return os.path.basename(entry.path).decode(errors="replace")
