"""One HTTP request and its response on an open connection, with the URL and the file that they are about."""

import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import h11
from twisted.internet.threads import deferToThread

from gateway.net.stream import Stream
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import with_timeout

STALL_SECONDS = 120
PIECE = 1 << 20
DEFAULT_PORTS = {"http": 80, "https": 443, "dav": 80, "davs": 443}
_CONTINUE_SECONDS = 3  # how long an upload waits for "100 Continue", which old servers never send
_SHORT_BODY_BYTES = 1 << 14  # of a response that is read only to keep its connection
_SHORT_BODY_SECONDS = 0.5
_USER_AGENT = f"gridgate/{version('gridgate')}"


class ServerRefused(OSError):
    """A permanent failure: trying again would give the same result."""


class Url(NamedTuple):
    """The parts of an HTTP or WebDAV URL that a request needs."""

    scheme: str
    host: str
    port: int
    authority: str
    target: str

    @property
    def secure(self) -> bool:
        return self.scheme in ("https", "davs")

    @property
    def is_webdav(self) -> bool:
        return self.scheme in ("dav", "davs")

    @property
    def parent(self) -> "Url":
        """The collection that holds this URL's file. It keeps the query, which may authorise the request."""
        path, mark, query = self.target.partition("?")
        folder = posixpath.dirname(path.rstrip("/")).rstrip("/")
        return self._replace(target=f"{folder}/{mark}{query}")

    def redirected(self, location: str) -> "Url":
        """Return the URL that a redirect from this one leads to."""
        scheme = "https" if self.secure else "http"
        with suppress(ValueError):
            location = urljoin(f"{scheme}://{self.authority}{self.target}", location)
        return split_url(location)


def split_url(url: str) -> Url:
    """Split an http, https, dav or davs URL. Raises `ServerRefused` if it cannot be used."""
    with suppress(ValueError, KeyError):
        # To Globus, a # is part of the file's name.
        parts = urlsplit(url, allow_fragments=False)
        default_port, authority = DEFAULT_PORTS[parts.scheme], parts.netloc.rpartition("@")[2]
        query = f"?{parts.query}" if parts.query else ""
        target = quote((parts.path or "/") + query, safe="%/?&=~:@!$'()*+,;")
        if parts.hostname and re.fullmatch("[!-~]+", authority):
            return Url(parts.scheme, parts.hostname, parts.port or default_port, authority, target)
    raise ServerRefused(f"{url.partition('?')[0]!r} is not a usable URL")


@dataclass(frozen=True)
class Upload:
    """The bytes of a file from `start` to `end`, and how to send them."""

    file: BinaryIO
    start: int
    end: int
    stall_seconds: float = STALL_SECONDS
    overwrite: bool = True
    on_start: Callable[[], None] = lambda: None  # called just before a server is sent the bytes


@dataclass(frozen=True)
class FileVersion:
    """How a server names one version of a file: by a strong ETag, or else by its time and its length."""

    path: str  # after any redirects
    etag: str = ""
    modified: str = ""
    length: str = ""

    @property
    def conditions(self) -> list[tuple[str, str]]:
        """The headers that ask for the file only if it has changed."""
        return [("If-None-Match", self.etag) if self.etag else ("If-Modified-Since", self.modified)]


class Exchange:
    """One HTTP request and its response."""

    def __init__(self, reactor: Reactor, stream: Stream, url: Url, is_gass: bool, may_be_gass: bool) -> None:
        self._reactor = reactor
        self._stream = stream
        self._url = url
        self._is_gass = is_gass
        self._stall_seconds: float = STALL_SECONDS
        self._http = h11.Connection(h11.CLIENT)
        self._reason = ""
        self.may_be_gass = may_be_gass  # without TLS, a GASS server cannot be told from another
        self.status = 0
        self._headers: dict[bytes, bytes] = {}
        self.path = url.target.partition("?")[0]

    def header(self, name: str) -> str:
        """Return a header of the response, or "" if it is missing."""
        return self._headers.get(name.lower().encode(), b"").decode("latin-1")

    @property
    def version(self) -> FileVersion | None:
        """The version of the file in a response, if the server names one that every change would alter."""
        if self.status != 200:
            return None
        if re.fullmatch("(?!W/)[!-~]+", etag := self.header("ETag")):
            return FileVersion(self.path, etag)
        modified = self.header("Last-Modified")
        with suppress(ValueError, TypeError, OverflowError):
            # The time is in whole seconds, so a file may change again in the second of its last change.
            if modified.isascii() and parsedate_to_datetime(modified) < parsedate_to_datetime(self.header("Date")):
                return FileVersion(self.path, modified=modified, length=self.header("Content-Length"))
        return None

    def has_version(self, version: FileVersion) -> bool:
        """Return whether a partial response is of this version. Some servers ignore If-Range."""
        named = self.header("ETag" if version.etag else "Last-Modified")
        return (self.path, named) == (version.path, version.etag or version.modified)

    async def request(
        self, method: str, headers: list[tuple[str, str]], upload: Upload | None, asks_first: bool
    ) -> None:
        """Send the request, and read the response's headers. With `asks_first`, the server may decline the upload."""
        if upload is None:
            self._send_headers(method, headers)
            self._send(h11.EndOfMessage())
            await self._read_headers()
            return
        self._stall_seconds = upload.stall_seconds
        size = upload.end - upload.start
        asks_first = asks_first and size > 0 and not self.may_be_gass
        headers = [*headers, ("Content-Type", "application/octet-stream")]
        if size == 0 and self.may_be_gass:
            # If Content-Length is 0, a GASS server closes without an answer.
            headers.append(("Transfer-Encoding", "chunked"))
        else:
            headers.append(("Content-Length", str(size)))
        if not upload.overwrite:
            headers.append(("If-None-Match", "*"))
        if asks_first:
            headers.append(("Expect", "100-continue"))
        self._send_headers(method, headers)
        if asks_first:
            await with_timeout(self._reactor, _CONTINUE_SECONDS, self._read_headers(until_continue=True))
        is_sent = not self.status and await self._send_body(upload)
        await self._read_headers()
        if self.status < 300 and not is_sent:
            raise OSError("the server reported success before it had the whole file")

    def require_success(self, occasion: str = "") -> None:
        """Raise OSError for a temporary failure, and `ServerRefused` for any other."""
        if self.status < 300:
            return
        problem = f"the server answers {self.status} {self._reason}{occasion}"
        if self.status >= 500 or self.status in (408, 429):
            raise OSError(problem)
        raise ServerRefused(problem)

    async def save(self, file: BinaryIO) -> None:
        """Write the response's body to a file."""
        # Write many TLS records at once: after each write, the thread must get the GIL back from the reactor.
        piece = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            piece += event.data
            if len(piece) >= PIECE:
                await deferToThread(file.write, piece)
                piece = bytearray()
        file.write(piece)

    async def finish(self) -> bool:
        """Read what is left of a short response, and return whether the connection can take another request."""
        # After an error, some servers send a body that they have not announced.
        if not 0 < self.status < 400 or self._http.our_state is not h11.DONE:
            return False
        if self._http.their_state is h11.SEND_BODY:
            with suppress(OSError, h11.ProtocolError):
                await with_timeout(self._reactor, _SHORT_BODY_SECONDS, self._skip_short_body())
        return self._http.their_state is h11.DONE and not any(self._http.trailing_data)

    async def _skip_short_body(self) -> None:
        size = 0
        while size < _SHORT_BODY_BYTES and isinstance(event := await self._next_event(), h11.Data):
            size += len(event.data)

    def _send_headers(self, method: str, headers: list[tuple[str, str]]) -> None:
        headers = [("Host", self._url.authority), ("User-Agent", _USER_AGENT), *headers]
        if self.may_be_gass:  # A GASS server takes one request on a connection, but does not say so.
            headers.append(("Connection", "close"))
        self._send(h11.Request(method=method, target=self._url.target, headers=headers))

    async def _send_body(self, upload: Upload) -> bool:
        """Return whether all was sent. A server may redirect or refuse as soon as it has the headers, and close."""
        upload.on_start()
        try:
            for offset in range(upload.start, upload.end, PIECE):
                piece = await deferToThread(os.pread, upload.file.fileno(), min(PIECE, upload.end - offset), offset)
                self._send(h11.Data(piece))
                await self._stream.drain()
        except ConnectionError:
            return False
        self._send(h11.EndOfMessage())
        return True

    def _send(self, event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        self._stream.set_timeout(self._stall_seconds)
        if data := self._http.send(event):
            self._stream.write(data)

    async def _read_headers(self, until_continue: bool = False) -> None:
        while not self.status:
            event = await self._next_event()
            if isinstance(event, h11.Response):
                self.status, self._reason = event.status_code, event.reason.decode("latin-1")
                self._headers = dict(event.headers)
            elif until_continue:
                return

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._stream.set_timeout(self._stall_seconds)
            # A GASS server gives no length for an empty file, and drops the connection. From others that is an error.
            data = await self._stream.read_some(may_drop=self._is_gass)
            if not data and self._http.their_state is h11.SEND_RESPONSE:
                raise ConnectionError("the server closed the connection without an answer")
            self._http.receive_data(data)
        return event
