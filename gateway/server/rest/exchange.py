"""One HTTP request and its reply, both streamed.

By itself, twisted.web stores the whole body before any handler sees the headers. Here a request is handled as soon as
its headers have arrived, and only as much of its body is read as the handler asks for.
"""

import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure
from twisted.web import server
from twisted.web.http import HTTPChannel, datetimeToString
from twisted.web.http_headers import Headers
from twisted.web.resource import Resource

from infoprovider.support.background import Work, in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Signal
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
_SLICE_BYTES = 1 << 17
_SHORT_BODY_BYTES = 1 << 13  # read without being asked for, since pausing a connection costs more
_NEXT_REQUEST_SECONDS = 0.25  # at a stop, a busy client's next request may be on its way


class HttpError(JobError):
    """An error with its own HTTP status and headers. Other errors get a status from their cause."""

    def __init__(self, status: HTTPStatus, cause: Cause, message: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(cause, message)
        self.status = status
        self.headers = headers


class Exchange(server.Request):
    """One request and its reply. If the connection is lost, the methods that wait raise `ConnectionError`."""

    channel: Any
    transport: Any
    is_complete = False  # whether the whole request has arrived
    _long_poll: Deferred[Any] | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.changed = Signal()  # fires when data arrives, the client catches up, or the connection is lost

    def begin(self, method: bytes, target: bytes, version: bytes, length: int | None) -> None:
        """Record the request line and the body's length, once the headers have arrived."""
        self.method, self.uri, self.clientproto = method, target, version
        # ARC's clients put the scheme and the host in the request line.
        path, _, query = re.sub(rb"^https?://[^/?]*", b"", target).partition(b"?")
        self.path = re.sub(b"//+", b"/", path) or b"/"
        self.options = dict(parse_qsl(query.decode(errors="replace")))
        self.length = length  # None if the body is sent in chunks
        self.is_complete = length == 0
        self._body = bytearray()
        self._wanted = 0
        self._is_aborted = False
        self._expects_continue = self.header("Expect").lower() == "100-continue"

    def header(self, name: str) -> str:
        """Return a request header, or "" if it is missing."""
        return (self.getHeader(name.encode()) or b"").decode("latin-1")

    async def read(self, size: int) -> bytes:
        """Return the next `size` bytes of the body, or fewer at its end."""
        self._wanted = size
        while len(self._body) < size and not self.is_complete:
            self._check_connection()
            if self._expects_continue:
                self._expects_continue = False
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.transport.resumeProducing()
            await self.changed.wait()
        piece = bytes(memoryview(self._body)[:size])
        del self._body[:size]
        return piece

    async def read_all(self, limit: int) -> bytes:
        """Return the whole body. Raise `JobError` if it is longer than `limit` bytes."""
        if (self.length or 0) <= limit:
            body = await self.read(limit + 1)
            if len(body) <= limit:
                return body
        raise JobError(Cause.LIMIT, f"the request is longer than the limit of {limit} bytes")

    @property
    def is_hurried(self) -> bool:
        """Whether the server is stopping, so that the answer should wait for nothing."""
        return self.is_connected and self.channel.is_last_request

    async def long_poll(self, waiting: Coroutine[Any, Any, T]) -> T | None:
        """Return the result of a wait that the client asked for, or None as soon as the server is stopping."""
        poll: Deferred[T] = Deferred.fromCoroutine(waiting)
        self._long_poll = poll
        if self.is_hurried:
            self.end_long_poll()
        try:
            return await poll
        except CancelledError:
            if not self.is_hurried:
                raise
            return None

    def end_long_poll(self) -> None:
        if self._long_poll:
            self._long_poll.cancel()

    def reply(self, status: HTTPStatus, body: bytes = b"", media_type: str = TEXT, reason: str = "") -> None:
        """Send a whole reply. `reason` replaces the usual phrase in the status line."""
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
        """Set the status and the headers. With no `length`, the body is sent in chunks."""
        self.setResponseCode(status, re.sub("[^ -~]", "?", reason[:400] or status.phrase).encode())
        self.setHeader("Content-Type", media_type)
        self.setHeader("Cache-Control", "no-store")
        # A browser that holds the owner's certificate must not treat a job's file as a page of this site.
        self.setHeader("X-Content-Type-Options", "nosniff")
        if length is not None:
            self.setHeader("Content-Length", str(length))

    async def send(self, piece: bytes) -> None:
        """Send part of the body, and `drain`. It is sent in slices, so that a slow client does not time out."""
        for start in range(0, len(piece), _SLICE_BYTES):
            self.write(piece[start : start + _SLICE_BYTES])
            await self.drain()

    async def drain(self) -> None:
        """Wait until the client has read nearly all that was written to its connection."""
        while self.is_connected and self.channel.is_congested:
            self.channel.setTimeout(self.channel.timeout_seconds)
            await self.changed.wait()
        self._check_connection()
        self.channel.setTimeout(None if self.is_complete else self.channel.timeout_seconds)

    async def reply_in_parts(self, status: HTTPStatus, media_type: str, parts: AsyncIterator[bytes]) -> None:
        """Send a reply made of `parts`. A short reply is sent whole, and a long one is streamed."""
        pending = bytearray()
        async for part in parts:
            pending += part
            if len(pending) >= _SLICE_BYTES:
                self.start_reply(status, media_type, None)
                await self.send(bytes(pending))
                pending.clear()
                # Let the reactor run. Parts that need no waiting would otherwise block every other client.
                self.channel.callLater(0, self.changed.fire)
                await self.changed.wait()
        self.start_reply(status, media_type, None if self.startedWriting else len(pending))
        self.write(bytes(pending))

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

    # Twisted calls the methods below.

    def handleContentChunk(self, data: bytes) -> None:
        self._body += data
        if len(self._body) >= self._wanted:
            if len(self._body) > _SHORT_BODY_BYTES:
                self.transport.pauseProducing()
            self.changed.fire()

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        self.is_complete = True
        self.transport.resumeProducing()
        self.changed.fire()

    def write(self, data: bytes) -> None:
        if self.channel and (self.channel.is_last_request or not self.is_complete):
            # The rest of a body that was refused must not be taken for the next request.
            self.channel.persistent = False
            self.setHeader("Connection", "close")
        super().write(data)
        if self.channel:
            self.channel.write(b"")  # the headers, if no body went with them

    def connectionLost(self, reason: Failure) -> None:
        super().connectionLost(reason)
        self.changed.fire()


class Channel(HTTPChannel):
    """One HTTP connection. It starts each request when the headers arrive, and limits what waits in memory."""

    site: Any
    transport: Any
    is_congested = False
    is_last_request = False
    _closing = False
    _request_line = b""
    _unsent_headers = b""

    def connectionMade(self) -> None:
        self.timeout_seconds = self.timeOut
        super().connectionMade()

    def take_last_request(self) -> None:
        """Close the connection after the request that is in progress, or after the first if it has had none."""
        self.is_last_request = True
        if self.requests:
            self.persistent = False
            self.requests[0].end_long_poll()
        elif self._request_line:
            self.callLater(_NEXT_REQUEST_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self.requests and self.transport.connected:
            self.loseConnection()

    def lineLengthExceeded(self, line: bytes) -> None:
        """Refuse the request. Twisted would close without a word, and wait for the client to close too."""
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE if self.requests else HTTPStatus.REQUEST_URI_TOO_LONG
        self._refuse(status, f"a line of the request is longer than the limit of {self.MAX_LENGTH} bytes")

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        head = f"HTTP/1.1 {status.value} {reason}\r\nConnection: close\r\nContent-Length: {len(reason) + 1}"
        self.transport.write(f"{head}\r\nContent-Type: {TEXT}\r\n\r\n{reason}\n".encode())
        self.loseConnection()

    def lineReceived(self, line: bytes) -> None:
        if not self.requests:
            self._request_line = line
        super().lineReceived(line)

    def headerReceived(self, line: bytes) -> bool:
        try:
            return bool(super().headerReceived(line))
        except ValueError:  # a Content-Length with more digits than Python will read
            self._refuse(HTTPStatus.BAD_REQUEST, "the Content-Length is not a usable number")
            return False

    def allHeadersReceived(self) -> None:
        exchange = self.requests[-1]
        method, target, version = self._request_line.split(b" ")
        self.persistent = self.checkPersistence(exchange, version)
        exchange.begin(method, target, version, self.length)
        self.setTimeout(self.timeout_seconds)
        self.callLater(0, lambda: in_background(self.site.serve(exchange)))

    def allContentReceived(self) -> None:
        if not self._closing:
            super().allContentReceived()

    def dataReceived(self, data: bytes) -> None:
        # Read and drop the data: a client that is cut off while it sends never sees why it was refused.
        if self._closing:
            return
        is_pipelined = self._is_answering
        super().dataReceived(data)
        # Pipelined requests wait in memory, and pass through here again after each reply.
        if self._is_answering and (is_pipelined or len(data) > _SLICE_BYTES):
            self.transport.pauseProducing()

    @property
    def _is_answering(self) -> bool:
        return any(exchange.is_complete for exchange in self.requests)

    def resetTimeout(self) -> None:
        """Restart the timeout, but only during a body: headers that arrive slowly get no more time."""
        if not self.line_mode:
            super().resetTimeout()

    def loseConnection(self) -> None:
        self._closing = True
        self.setTimeout(self.timeout_seconds)
        super().loseConnection()
        self.transport.resumeProducing()
        if self.is_last_request:
            self.transport.transport.loseConnection()  # TLS would wait for an idle client to say goodbye.

    def timeoutConnection(self) -> None:
        self.transport.abortConnection()

    def writeHeaders(self, version: bytes, code: bytes, reason: bytes, headers: Headers) -> None:
        """Keep the headers for the next `write`, so that a short reply is one TLS record."""
        # HTCondor finds `location` only in lower case.
        lines = [b" ".join([version, code, reason])]
        for name, values in headers.getAllRawHeaders():
            lines += [name.replace(b"Location", b"location") + b": " + value for value in values]
        self._unsent_headers = b"\r\n".join(lines) + b"\r\n\r\n"

    def write(self, data: bytes) -> None:
        data, self._unsent_headers = self._unsent_headers + data, b""
        if data:
            self.transport.write(data)

    def writeSequence(self, iovec: Iterable[bytes]) -> None:
        self.write(b"".join(iovec))

    def pauseProducing(self) -> None:
        self.is_congested = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self.is_congested = False
        super().resumeProducing()
        if self.requests:
            self.requests[0].changed.fire()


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
