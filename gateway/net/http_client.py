"""GET and PUT of one file, a piece at a time, from a GASS server or any web server."""

import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import h11
from twisted.internet.threads import deferToThread

from gateway.net.addresses import LocalAddresses
from gateway.net.stream import Stream, connect
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain
from infoprovider.support.reactor import Reactor

STALL_SECONDS = 120
CONNECT_SECONDS = 20
PIECE = 1 << 20
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_CLOSE = ("Connection", "close")


class ServerRefused(OSError):
    """A permanent failure: trying again would give the same result."""


class Url(NamedTuple):
    """The parts of an HTTP URL that a request needs."""

    secure: bool
    host: str
    port: int
    authority: str
    target: str


def split_url(url: str) -> Url:
    """Split an http or https URL. Raises `ServerRefused` if it cannot be used."""
    with suppress(ValueError, KeyError):
        # To Globus, a # is part of the file's name.
        parts = urlsplit(url, allow_fragments=False)
        default_port, authority = {"http": 80, "https": 443}[parts.scheme], parts.netloc.rpartition("@")[2]
        query = f"?{parts.query}" if parts.query else ""
        target = quote((parts.path or "/") + query, safe="%/?&=~:@!$'()*+,;")
        if parts.hostname and re.fullmatch("[!-~]+", authority):
            return Url(parts.scheme == "https", parts.hostname, parts.port or default_port, authority, target)
    raise ServerRefused(f"{url!r} is not a usable URL")


class HttpClient:
    """Downloads and uploads files, and follows redirects. Every failure is raised as an OSError."""

    def __init__(
        self,
        reactor: Reactor,
        tls_context: TlsContext,
        check_server: Callable[[Chain, str], bool],
        allowed: LocalAddresses = None,
    ) -> None:
        """Make a client. `check_server` raises for an untrusted server, and returns whether it is a GASS server."""
        self._reactor = reactor
        self._tls_context = tls_context
        self._check_server = check_server
        self._allowed = allowed

    async def get(self, url: str, open_destination: Callable[[], BinaryIO]) -> None:
        """Download a file. The destination is opened only after the server has answered with success."""
        for _ in range(1 + _MAX_REDIRECTS):
            async with self._request("GET", url, [], STALL_SECONDS) as exchange:
                exchange.send(h11.EndOfMessage())
                if not (url := await exchange.response(url)):
                    with open_destination() as file:
                        await exchange.save(file)
                    return
        raise ServerRefused("the server redirects too often")

    async def put(self, url: str, file: BinaryIO, start: int, end: int, stall_seconds: float = STALL_SECONDS) -> None:
        """Upload the bytes of a file from `start` to `end`."""
        # If Content-Length is 0, a GASS server closes without an answer.
        framing = ("Content-Length", str(end - start)) if end > start else ("Transfer-Encoding", "chunked")
        headers = [framing, ("Content-Type", "application/octet-stream")]
        for _ in range(1 + _MAX_REDIRECTS):
            async with self._request("PUT", url, headers, stall_seconds) as exchange:
                try:
                    await exchange.upload(file, start, end)
                except ConnectionError:
                    # A server may redirect or refuse as soon as it has the headers, and close.
                    if not (url := await exchange.response(url)):
                        raise
                else:
                    if not (url := await exchange.response(url)):
                        return
        raise ServerRefused("the server redirects too often")

    @asynccontextmanager
    async def _request(
        self, method: str, url: str, headers: list[tuple[str, str]], stall_seconds: float
    ) -> AsyncIterator["_Exchange"]:
        """Connect, check the server, and send the request's headers. The connection is closed afterwards."""
        secure, host, port, authority, target = split_url(url)
        request = h11.Request(method=method, target=target, headers=[("Host", authority), _CLOSE, *headers])
        tls_context = self._tls_context if secure else None
        stream = await connect(self._reactor, host, port, CONNECT_SECONDS, tls_context, self._allowed)
        try:
            is_gass = secure and self._check_server(await stream.handshake(), host)
            exchange = _Exchange(stream, stall_seconds, is_gass)
            exchange.send(request)
            yield exchange
        except h11.ProtocolError as error:
            raise OSError(f"the transfer broke off: {error}") from None
        finally:
            stream.close()


class _Exchange:
    """One HTTP request and its response."""

    def __init__(self, stream: Stream, stall_seconds: float, is_gass: bool) -> None:
        self._stream = stream
        self._is_gass = is_gass
        self._stall_seconds = stall_seconds
        self._http = h11.Connection(h11.CLIENT)

    def send(self, event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        self._stream.set_timeout(self._stall_seconds)
        if data := self._http.send(event):
            self._stream.write(data)

    async def upload(self, file: BinaryIO, start: int, end: int) -> None:
        for offset in range(start, end, PIECE):
            piece = await deferToThread(os.pread, file.fileno(), min(PIECE, end - offset), offset)
            self.send(h11.Data(piece))
            await self._stream.drain()
        self.send(h11.EndOfMessage())

    async def response(self, url: str) -> str:
        """Read the response's headers.

        Return the URL of a redirect, or "" for success. Raises OSError for a failure.
        """
        event = await self._next_event()
        while not isinstance(event, h11.Response):
            event = await self._next_event()
        location = dict(event.headers).get(b"location")
        if event.status_code in _REDIRECTS and location:
            new_url = urljoin(url, location.decode("latin-1"))
            if url.startswith("https:") and not new_url.startswith("https:"):
                raise ServerRefused(f"the server redirects to {new_url}, which is not secure")
            return new_url
        if event.status_code >= 300:
            problem = f"the server answers {event.status_code} {event.reason.decode('latin-1')}"
            is_temporary = event.status_code >= 500 or event.status_code in (408, 429)
            raise OSError(problem) if is_temporary else ServerRefused(problem)
        return ""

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

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._stream.set_timeout(self._stall_seconds)
            # A GASS server gives no length for an empty file, and drops the connection. From others that is an error.
            data = await self._stream.read_some(may_drop=self._is_gass)
            if not data and self._http.their_state is h11.SEND_RESPONSE:
                raise ConnectionError("the server closed the connection without an answer")
            self._http.receive_data(data)
        return event
