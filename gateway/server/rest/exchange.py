"""One HTTP request and its reply, each streamed.

By itself twisted.web spools a whole body before anyone has seen the headers. Here a request is handled as soon as its
head has come, and no more of its body is read than the handler asks for.
"""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from twisted.web import server
from twisted.web.http import HTTPChannel, datetimeToString
from twisted.web.resource import Resource

from infoprovider.support.background import Work, in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Signal
from jobmanagers.faults import Cause, JobError

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
_SLICE = 1 << 17


class HttpError(JobError):
    """A refusal whose status does not follow from its cause."""

    def __init__(self, status: HTTPStatus, cause: Cause, message: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(cause, message)
        self.status = status
        self.headers = headers


class Exchange(server.Request):
    """The loss of the connection is raised as `ConnectionError`."""

    channel: Any
    transport: Any
    is_whole = False  # whether all of the request has come

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.news = Signal()

    def begin(self, method: bytes, target: bytes, version: bytes, length: int | None) -> None:
        self.method, self.uri, self.clientproto = method, target, version
        # ARC's clients put the scheme and the host in the request line.
        path, _, query = re.sub(rb"^https?://[^/?]*", b"", target).partition(b"?")
        self.path = re.sub(b"//+", b"/", path) or b"/"
        self.options = dict(parse_qsl(query.decode(errors="replace")))
        self.length = length  # None if the body is sent in chunks
        self.is_whole = length == 0
        self._body = bytearray()
        self._wanted = 0
        self._is_aborted = False
        self._invited = self.header("Expect").lower() != "100-continue"

    def header(self, name: str) -> str:
        return (self.getHeader(name.encode()) or b"").decode("latin-1")

    async def read(self, size: int) -> bytes:
        """The next part of the body, which is shorter only at its end."""
        self._wanted = size
        while len(self._body) < size and not self.is_whole:
            self._check_connection()
            if not self._invited:
                self._invited = True
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.transport.resumeProducing()
            await self.news.wait()
        piece = bytes(memoryview(self._body)[:size])
        del self._body[:size]
        return piece

    async def read_all(self, most: int) -> bytes:
        if (self.length or 0) > most or len(body := await self.read(most + 1)) > most:
            raise JobError(Cause.LIMIT, f"the request is longer than the limit of {most} bytes")
        return body

    def reply(self, status: HTTPStatus, body: bytes = b"", media_type: str = TEXT, reason: str = "") -> None:
        self.start_reply(status, media_type, len(body), reason)
        self.write(body)

    def reply_page(self, status: HTTPStatus, body: bytes, media_type: str) -> None:
        """Send a public page. Unlike `reply`, this sends Server and Date, and leaves caching to the caller."""
        self.setResponseCode(status)
        self.setHeader("Server", server.version)
        self.setHeader("Date", datetimeToString())
        self.setHeader("Content-Type", media_type)
        self.setHeader("Content-Length", str(len(body)))
        self.write(body)

    def start_reply(self, status: HTTPStatus, media_type: str, length: int | None, reason: str = "") -> None:
        self.setResponseCode(status, re.sub("[^ -~]", "?", reason[:400] or status.phrase).encode())
        self.setHeader("Content-Type", media_type)
        self.setHeader("Cache-Control", "no-store")
        # A job's file must not become a page of this site in a browser that holds its owner's certificate.
        self.setHeader("X-Content-Type-Options", "nosniff")
        if length is not None:
            self.setHeader("Content-Length", str(length))

    async def send(self, piece: bytes) -> None:
        """Returns once the client has taken most of it. It goes in slices, so that a slow client shows progress."""
        for start in range(0, len(piece), _SLICE):
            self.write(piece[start : start + _SLICE])
            await self.drain()

    async def drain(self) -> None:
        """Waits for the client to take most of what its connection has been sent."""
        while self.is_connected and self.channel.congested:
            self.channel.setTimeout(self.channel.patience)
            await self.news.wait()
        self._check_connection()
        self.channel.setTimeout(None if self.is_whole else self.channel.patience)

    async def reply_in_parts(self, status: HTTPStatus, media_type: str, parts: AsyncIterator[bytes]) -> None:
        """A short reply is sent whole, and a long one as it is made."""
        made = bytearray()
        async for part in parts:
            made += part
            if len(made) >= _SLICE:
                self.start_reply(status, media_type, None)
                await self.send(bytes(made))
                made.clear()
                # Parts that are all at hand would otherwise keep every other client waiting.
                self.channel.callLater(0, self.news.fire)
                await self.news.wait()
        self.start_reply(status, media_type, None if self.startedWriting else len(made))
        self.write(bytes(made))

    def end(self) -> None:
        """Finish the reply, unless the connection is lost or aborted."""
        if self.is_connected and not self._is_aborted:
            self.finish()

    def abort(self) -> None:
        self._is_aborted = True
        self.transport.abortConnection()

    @property
    def is_connected(self) -> bool:
        return getattr(self, "channel", None) is not None

    def _check_connection(self) -> None:
        if not self.is_connected:
            raise ConnectionError("the client has gone")

    # What Twisted calls.

    def handleContentChunk(self, data: bytes) -> None:
        self._body += data
        if len(self._body) >= self._wanted:
            self.transport.pauseProducing()
            self.news.fire()

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        self.is_whole = True
        self.transport.resumeProducing()
        self.news.fire()

    def write(self, data: bytes) -> None:
        if self.channel and not self.is_whole:
            # The rest of a body that was refused must not be taken for the next request.
            self.channel.persistent = False
            self.setHeader("Connection", "close")
        super().write(data)

    def connectionLost(self, reason: Any) -> None:
        super().connectionLost(reason)
        self.news.fire()


class Channel(HTTPChannel):
    site: Any
    transport: Any
    congested = False
    _closing = False
    _request_line = b""

    def connectionMade(self) -> None:
        self.patience = self.timeOut
        super().connectionMade()

    def lineReceived(self, line: bytes) -> None:
        if not self.requests:
            self._request_line = line
        super().lineReceived(line)

    def headerReceived(self, line: bytes) -> bool:
        try:
            return bool(super().headerReceived(line))
        except ValueError:  # a Content-Length with more digits than Python will read
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            self.loseConnection()
            return False

    def allHeadersReceived(self) -> None:
        exchange = self.requests[-1]
        method, target, version = self._request_line.split(b" ")
        self.persistent = self.checkPersistence(exchange, version)
        exchange.begin(method, target, version, self.length)
        self.setTimeout(self.patience)
        self.callLater(0, lambda: in_background(self.site.serve(exchange)))

    def allContentReceived(self) -> None:
        if not self._closing:
            super().allContentReceived()

    def dataReceived(self, data: bytes) -> None:
        # It is still read, because a client that is cut off while it sends never sees why it was refused.
        if self._closing:
            return
        is_early = self._is_answering
        super().dataReceived(data)
        # Requests that are sent ahead wait in memory, and come through here again after each reply.
        if self._is_answering and (is_early or len(data) > _SLICE):
            self.transport.pauseProducing()

    @property
    def _is_answering(self) -> bool:
        return any(exchange.is_whole for exchange in self.requests)

    def resetTimeout(self) -> None:
        """Only a body gains time by making progress: a head that trickles in does not."""
        if not self.line_mode:
            super().resetTimeout()

    def loseConnection(self) -> None:
        self._closing = True
        self.setTimeout(self.patience)
        super().loseConnection()
        self.transport.resumeProducing()

    def timeoutConnection(self) -> None:
        self.transport.abortConnection()

    def writeHeaders(self, version: bytes, code: bytes, reason: bytes, headers: Any) -> None:
        # HTCondor finds `location` only in lower case.
        spelled = ((name.replace(b"Location", b"location"), values) for name, values in headers.getAllRawHeaders())
        lines = [name + b": " + value for name, values in spelled for value in values]
        self.transport.write(b"\r\n".join([b" ".join([version, code, reason]), *lines, b"", b""]))

    def pauseProducing(self) -> None:
        self.congested = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self.congested = False
        super().resumeProducing()
        for exchange in self.requests[:1]:
            exchange.news.fire()


class HttpSite(server.Site):
    """The protocol factory. It passes each request to `serve`; Twisted's tree of resources is not used."""

    protocol = Channel  # type: ignore[assignment]
    noisy = False

    def __init__(self, reactor: Reactor, serve: Callable[[Exchange], Work], timeout_seconds: float) -> None:
        super().__init__(Resource(), Exchange, timeout=timeout_seconds, reactor=reactor)
        self.serve = serve

    def acceptableProtocols(self) -> list[bytes]:
        return [b"http/1.1"]

    def log(self, request: object) -> None:
        """Log nothing: decisions are audited where they are made, and a request line may hold secrets."""
