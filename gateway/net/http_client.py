"""GET and PUT of one file, a piece at a time, from a GASS server, a web server or WebDAV storage."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import BinaryIO
from urllib.parse import unquote

import h11

from gateway.net.addresses import LocalAddresses
from gateway.net.http_exchange import PIECE, Exchange, FileVersion, ServerRefused, Upload, Url, split_url
from gateway.net.kept_connections import KeptConnections
from gateway.net.stream import connect
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain
from infoprovider.support.reactor import Reactor

CONNECT_SECONDS = 20
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PARTIAL, _NOT_MODIFIED = 206, 304
_NOT_AUTHORISED = (401, 403)
_NO_PARENT = (404, 409)  # WebDAV prescribes 409, but some storage systems answer 404


@dataclass(frozen=True)
class Token:
    """A bearer token. Unless it is sent `unasked`, a server gets it only after refusing a request without it."""

    text: str
    unasked: bool = False


class HttpClient:
    """Downloads and uploads files, and follows redirects. Every failure is raised as an OSError."""

    def __init__(
        self,
        reactor: Reactor,
        tls_context: TlsContext,
        check_server: Callable[[Chain, str], bool],
        allowed: LocalAddresses = None,
        kept: KeptConnections | None = None,
    ) -> None:
        """Make a client. `check_server` raises for an untrusted server, and returns whether it is a GASS server.

        With `kept`, its connections are used again, until `close`.
        """
        self._reactor = reactor
        self._tls_context = tls_context
        self._check_server = check_server
        self._allowed = allowed
        self._kept = kept

    def close(self) -> None:
        """Close the idle connections. A request that is under way closes its own when it ends."""
        if self._kept:
            self._kept.close_all(self)
            self._kept = None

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

    async def _save(self, exchange: Exchange, url: Url, token: Token | None, file: BinaryIO) -> None:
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

    async def _ask(self, method: str, url: Url, token: Token | None, upload: Upload | None = None) -> Exchange:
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
    ) -> AsyncIterator[Exchange]:
        """Make a request, follow its redirects, and yield the last exchange once it has the response's headers."""
        url, redirects = first_url, 0
        sends_token = token is not None and token.unasked
        # Storage redirects an upload to a disk server, or refuses it, before it takes the bytes.
        asks_first = upload is not None and (url.is_webdav or upload.end - upload.start > PIECE)
        can_be_repeated = upload is None or upload.overwrite
        may_send_token = True
        while True:
            # Anyone on the network can read a plain request, and forge a redirect in answer to it.
            may_send_token = may_send_token and url.secure
            headers = list(conditions)
            if token and sends_token and may_send_token:
                headers.append(("Authorization", f"Bearer {token.text}"))
            async with self._exchange(url, first_url, can_be_repeated) as (exchange, is_reused):
                try:
                    await exchange.request(method, headers, upload, asks_first)
                except (ConnectionError, h11.ProtocolError):
                    if is_reused:  # A server may close an idle connection at any time.
                        continue
                    raise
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
    async def _exchange(self, url: Url, first_url: Url, may_reuse: bool) -> AsyncIterator[tuple[Exchange, bool]]:
        """Yield an exchange with a checked server, and whether its connection has been used before."""
        server, tls_context = (url.secure, url.host, url.port), self._tls_context if url.secure else None
        reused = self._kept.take(self, server) if self._kept and may_reuse else None
        stream = reused or await connect(self._reactor, url.host, url.port, CONNECT_SECONDS, tls_context, self._allowed)
        is_reusable = False
        try:
            is_gass = url.secure and not reused and self._check_server(await stream.handshake(), url.host)
            exchange = Exchange(self._reactor, stream, url, is_gass, may_be_gass=is_gass or first_url.scheme == "http")
            yield exchange, bool(reused)
            is_reusable = bool(self._kept) and await exchange.finish()
        except h11.ProtocolError as error:
            raise OSError(f"the transfer broke off: {error}") from None
        finally:
            if is_reusable and self._kept:
                self._kept.keep(self, server, stream)
            else:
                stream.close()


def _check_redirect(first_url: Url, url: Url, new_url: Url, token: Token | None) -> None:
    """Refuse a redirect from TLS to plain HTTP, except from WebDAV storage: dCache's pools use no TLS by default."""
    if new_url.secure:
        return
    # XRootD's redirector copies the Authorization header into the new URL.
    has_token = token is not None and token.text in unquote(new_url.target)
    if has_token or (url.secure and not first_url.is_webdav):
        raise ServerRefused(f"the server redirects to {new_url.scheme}://{new_url.authority}, which is not secure")
