"""GET and PUT of one file, a piece at a time, from a GASS server, a web server or WebDAV storage."""

import os
import posixpath
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import h11
from twisted.internet.threads import deferToThread

from gateway.net.addresses import LocalAddresses
from gateway.net.stream import Stream, connect
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import with_timeout

STALL_SECONDS = 120
CONNECT_SECONDS = 20
PIECE = 1 << 20
DEFAULT_PORTS = {"http": 80, "https": 443, "dav": 80, "davs": 443}
_CONTINUE_SECONDS = 3  # how long an upload waits for "100 Continue", which old servers never send
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PARTIAL, _NOT_MODIFIED = 206, 304
_NOT_AUTHORISED = (401, 403)
_NO_PARENT = (404, 409)  # WebDAV prescribes 409, but some storage systems answer 404
_HEADERS = [("Connection", "close"), ("User-Agent", f"gridgate/{version('gridgate')}")]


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
class Token:
    """A bearer token. Unless it is sent `unasked`, a server gets it only after refusing a request without it."""

    text: str
    unasked: bool = False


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

    async def get(
        self,
        url: str,
        open_destination: Callable[[], BinaryIO],
        token: Token | None = None,
        known: FileVersion | None = None,
    ) -> FileVersion | None:
        """Download a file, and return its version if the server names one and lets it be kept.

        If the server confirms that the version is still `known`, return that object and download nothing. The
        destination is opened only after the server has answered with success.
        """
        parts = split_url(url)
        async with self._request("GET", parts, token, conditions=known.conditions if known else ()) as exchange:
            if not (known and exchange.status == _NOT_MODIFIED):
                exchange.require_success()
                with open_destination() as file:
                    await self._save(exchange, parts, token, file)
                return None if "no-store" in exchange.header("Cache-Control").lower() else exchange.version
        if known.etag:
            is_same = exchange.path == known.path and exchange.header("ETag") in ("", known.etag)
        else:
            # A file that was replaced with an older one is also "not modified since".
            is_same = (await self._ask("HEAD", parts, token)).version == known
        return known if is_same else await self.get(url, open_destination, token)

    async def _save(self, exchange: "_Exchange", url: Url, token: Token | None, file: BinaryIO) -> None:
        """Save a response's body. If it breaks off, ask for the rest, for as long as each request brings more."""
        try:
            await exchange.save(file)
        except (OSError, h11.ProtocolError):
            if not (version := exchange.version) or not file.tell():
                raise
            while not await self._save_rest(url, token, version, file):
                pass

    async def _save_rest(self, url: Url, token: Token | None, version: FileVersion, file: BinaryIO) -> bool:
        """Return whether the file is whole now. Raise OSError if the server adds nothing to it."""
        start = file.tell()
        conditions = [("Range", f"bytes={start}-"), ("If-Range", version.etag or version.modified)]
        try:
            async with self._request("GET", url, token, conditions=conditions) as exchange:
                whole = re.fullmatch(rf"bytes {start}-[0-9]+/([0-9]{{1,19}})", exchange.header("Content-Range"))
                if exchange.status != _PARTIAL or not whole or not exchange.has_version(version):
                    raise OSError("the transfer broke off, and the server does not send the rest of the file")
                await exchange.save(file)
                if file.tell() == int(whole[1]):
                    return True
            problem = OSError("the transfer broke off, and the server sends no more of the file")
        except OSError as error:
            problem = error
        if file.tell() == start:
            raise problem
        return False

    async def put(self, url: str, upload: Upload, token: Token | None = None) -> None:
        """Upload a file. Make the collections above it if the server lacks them."""
        parts = split_url(url)
        if not upload.overwrite:
            await self._require_absent(parts, token)
        exchange = await self._ask("PUT", parts, token, upload)
        if exchange.status in _NO_PARENT and not exchange.may_be_gass:
            await self._make_parents(parts, token)
            exchange = await self._ask("PUT", parts, token, upload)
        exchange.require_success()

    async def _require_absent(self, url: Url, token: Token | None) -> None:
        """Raise unless the server says that it has no such file. XRootD 5.5 ignores an upload's If-None-Match."""
        exchange = await self._ask("HEAD", url, token)
        if exchange.status not in (404, 410):
            exchange.require_success(" when asked whether the file exists")
            raise ServerRefused("the file exists, and the request forbids overwriting it")

    async def _make_parents(self, url: Url, token: Token | None) -> None:
        """Make the missing collections above a URL. Refusals are ignored: another upload may have made them first."""
        missing = []
        while url.parent != url.parent.parent:
            url = url.parent
            if (await self._ask("MKCOL", url, token)).status not in _NO_PARENT:
                break
            missing.append(url)
        for collection in reversed(missing):
            if (await self._ask("MKCOL", collection, token)).status in _NO_PARENT:
                break

    async def _ask(self, method: str, url: Url, token: Token | None, upload: Upload | None = None) -> "_Exchange":
        """Make a request whose response has no body of interest."""
        async with self._request(method, url, token, upload) as exchange:
            return exchange

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        first_url: Url,
        token: Token | None,
        upload: Upload | None = None,
        conditions: Iterable[tuple[str, str]] = (),
    ) -> AsyncIterator["_Exchange"]:
        """Make a request, follow its redirects, and yield the last exchange once it has the response's headers."""
        url, redirects = first_url, 0
        sends_token = token is not None and token.unasked
        # Storage redirects an upload to a disk server, or refuses it, before it takes the bytes.
        asks_first = upload is not None and (url.is_webdav or upload.end - upload.start > PIECE)
        may_send_token = True
        while True:
            # Anyone on the network can read a plain request, and forge a redirect in answer to it.
            may_send_token = may_send_token and url.secure
            headers = list(conditions)
            if token and sends_token and may_send_token:
                headers.append(("Authorization", f"Bearer {token.text}"))
            async with self._connect(url, first_url) as exchange:
                await exchange.request(method, headers, upload, asks_first)
                if exchange.status in _NOT_AUTHORISED and token and may_send_token and not sends_token:
                    sends_token = True
                elif exchange.status == 417 and asks_first:
                    asks_first = False
                elif exchange.status in _REDIRECTS and exchange.header("Location"):
                    redirects += 1
                    if redirects > _MAX_REDIRECTS:
                        raise ServerRefused("the server redirects too often")
                    new_url = url.redirected(exchange.header("Location"))
                    _check_redirect(first_url, url, new_url, token)
                    sends_token = sends_token and (new_url.host, new_url.port) == (url.host, url.port)
                    url = new_url
                else:
                    yield exchange
                    return

    @asynccontextmanager
    async def _connect(self, url: Url, first_url: Url) -> AsyncIterator["_Exchange"]:
        """Connect, and check the server. The connection is closed afterwards."""
        tls_context = self._tls_context if url.secure else None
        stream = await connect(self._reactor, url.host, url.port, CONNECT_SECONDS, tls_context, self._allowed)
        try:
            is_gass = url.secure and self._check_server(await stream.handshake(), url.host)
            yield _Exchange(self._reactor, stream, url, is_gass, may_be_gass=is_gass or first_url.scheme == "http")
        except h11.ProtocolError as error:
            raise OSError(f"the transfer broke off: {error}") from None
        finally:
            stream.close()


def _check_redirect(first_url: Url, url: Url, new_url: Url, token: Token | None) -> None:
    """Refuse a redirect from TLS to plain HTTP, except from WebDAV storage: dCache's pools use no TLS by default."""
    if new_url.secure:
        return
    # XRootD's redirector copies the Authorization header into the new URL.
    has_token = token is not None and token.text in unquote(new_url.target)
    if has_token or (url.secure and not first_url.is_webdav):
        raise ServerRefused(f"the server redirects to {new_url.scheme}://{new_url.authority}, which is not secure")


class _Exchange:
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

    def _send_headers(self, method: str, headers: list[tuple[str, str]]) -> None:
        headers = [("Host", self._url.authority), *_HEADERS, *headers]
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
