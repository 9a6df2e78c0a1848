"""Connections that a coroutine reads and writes in sequence, for protocols of requests and replies."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any

from OpenSSL import SSL
from twisted.internet.defer import CancelledError
from twisted.internet.endpoints import HostnameEndpoint
from twisted.internet.error import ConnectError, ConnectionDone, DNSLookupError
from twisted.internet.interfaces import IHandshakeListener, IOpenSSLClientConnectionCreator, IPushProducer
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.protocols.policies import TimeoutMixin
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure
from zope.interface import implementer

from gateway.net.addresses import AddressRefused, LocalAddresses, is_allowed
from gateway.net.tls import NoDelayTLS, TlsContext
from gateway.security.proxies import Chain
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Signal, shielded

_MAX_BUFFERED = 1 << 22
_CLOSE_SECONDS = 5


@implementer(IHandshakeListener, IPushProducer)
class Stream(Protocol, TimeoutMixin):
    """A connection with awaitable reads, and a timeout. Every failure of it is raised as `ConnectionError`."""

    transport: Any

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._buffer = bytearray()
        self._changed = Signal()
        self._end_reason = ""
        self._handshake_done = self._writing_paused = self._reading_paused = self._closing = False
        self._closed_by_peer: type | None = None  # Twisted's reason, if the peer closed the connection

    @property
    def is_quiet(self) -> bool:
        """Whether the connection is open, and nothing has arrived that was not read."""
        return not (self._buffer or self._end_reason)

    async def handshake(self) -> Chain:
        """Wait for the TLS handshake, and return the peer's chain, which is not yet verified."""
        while not self._handshake_done:
            await self._wait_for_change()
        return self._chain

    async def read_some(self, *, may_drop: bool = False) -> bytes:
        """Wait for data, and return all that has arrived. Return b"" if the peer has closed the connection cleanly.

        With `may_drop`, an unclean close also gives b"", and not an error.
        """
        while not self._buffer and not self._end_reason:
            await self._wait_for_change()
        if not (self._buffer or self._closed_by_peer is ConnectionDone or (may_drop and self._closed_by_peer)):
            raise ConnectionError(self._end_reason)
        return self._take(len(self._buffer))

    async def read(self, size: int) -> bytes:
        """Read exactly `size` bytes."""
        while len(self._buffer) < size:
            await self._wait_for_change()
        return self._take(size)

    async def read_through(self, marker: bytes, limit: int) -> bytes:
        """Read up to and including `marker`. Raises ValueError if it is not within the first `limit` bytes."""
        while (found := self._buffer.find(marker, 0, limit)) < 0:
            if len(self._buffer) >= limit:
                raise ValueError(f"more than {limit} bytes came without an end")
            await self._wait_for_change()
        return self._take(found + len(marker))

    def write(self, data: bytes) -> None:
        self.transport.write(data)

    async def drain(self) -> None:
        """Wait until the transport can take more data."""
        while self._writing_paused or self._end_reason:
            await self._wait_for_change()

    def set_timeout(self, seconds: float) -> None:
        """Set the timeout to this many seconds from now."""
        if not self._end_reason:
            self.setTimeout(seconds)

    def close(self) -> None:
        """Discard unread data, and close the connection. It is aborted if closing takes too long."""
        self._closing = True
        self._take(len(self._buffer))
        if not self._end_reason:
            self.setTimeout(_CLOSE_SECONDS)
            self.transport.unregisterProducer()
            self.transport.loseConnection()

    def _take(self, size: int) -> bytes:
        """Remove and return the first bytes of the buffer, and resume reading if that was paused."""
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        if self._reading_paused and not self._end_reason:
            self._reading_paused = False
            self.transport.resumeProducing()
        return taken

    async def _wait_for_change(self) -> None:
        if self._end_reason:
            raise ConnectionError(self._end_reason)
        await self._changed.wait()

    # What Twisted calls.

    def connectionMade(self) -> None:
        self.setTimeout(self._seconds)
        self.transport.registerProducer(self, True)

    def handshakeCompleted(self) -> None:
        try:
            self._chain: Chain = self.transport.peer_chain
        except ValueError:
            self._chain = ()
        self._handshake_done = True
        self._changed.fire()

    def dataReceived(self, data: bytes) -> None:
        if self._closing:
            return
        self._buffer += data
        if len(self._buffer) > _MAX_BUFFERED and not self._reading_paused:
            self._reading_paused = True
            self.transport.pauseProducing()
        self._changed.fire()

    def timeoutConnection(self) -> None:
        self._end_reason = "the other side did not answer in time"
        self.transport.abortConnection()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.setTimeout(None)
        if not self._end_reason:
            self._closed_by_peer = reason.type
            self._end_reason = f"TLS failed: {reason.value}" if reason.check(SSL.Error) else "connection closed"
        self._changed.fire()

    def pauseProducing(self) -> None:
        self._writing_paused = True

    def resumeProducing(self) -> None:
        self._writing_paused = False
        self._changed.fire()

    def stopProducing(self) -> None:
        pass


def stream_factory(converse: Callable[[Stream], Awaitable[None]], seconds: float) -> Factory:
    """Return a server factory that calls `converse` for each connection, and then closes the connection."""

    class ServedStream(Stream):
        def connectionMade(self) -> None:
            super().connectionMade()
            in_background(self.serve())

        async def serve(self) -> None:
            with closing(self), suppress(ConnectionError):
                await converse(self)

    return Factory.forProtocol(lambda: ServedStream(seconds))


async def connect(
    reactor: Reactor,
    host: str,
    port: int,
    seconds: float,
    tls_context: TlsContext | None,
    allowed: LocalAddresses = None,
) -> Stream:
    """Open a connection. Raises `AddressRefused` if the host has only local addresses that are not `allowed`.

    With a `tls_context` it uses TLS, and the caller must verify the result of `handshake` before it sends anything.
    """
    stream = Stream(seconds)
    factory: Any = Factory.forProtocol(lambda: stream)
    if tls_context:
        factory = TLSMemoryBIOFactory(_SniCreator(tls_context, host), True, factory)
        factory.protocol = NoDelayTLS
    guarded: Any = _GuardedReactor(reactor, allowed)
    attempt = HostnameEndpoint(guarded, host, port, timeout=seconds).connect(factory)
    try:
        # Twisted reports a cancelled attempt as one of its own errors, which would look like a failure to connect.
        await shielded(attempt)
    except CancelledError:
        attempt.cancel()
        raise
    except (ConnectError, DNSLookupError, AddressRefused, ValueError) as error:
        if isinstance(error, AddressRefused) and not guarded.attempted:
            raise AddressRefused(host) from None
        raise ConnectionError(f"cannot connect to {host}:{port}: {error}") from None
    return stream


class _GuardedReactor:
    """A reactor that checks each address after name resolution, so no name or redirect can reach a forbidden one."""

    def __init__(self, reactor: Reactor, allowed: LocalAddresses) -> None:
        self._reactor = reactor
        self._allowed = allowed
        self.attempted = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reactor, name)

    def connectTCP(self, address: str, *arguments: Any, **options: Any) -> Any:
        if not is_allowed(address, self._allowed):
            raise AddressRefused(address)
        self.attempted = True
        return self._reactor.connectTCP(address, *arguments, **options)


@implementer(IOpenSSLClientConnectionCreator)
class _SniCreator:
    """Makes client connections that send the host's name (SNI), which a web server with several names needs."""

    def __init__(self, tls_context: TlsContext, host: str) -> None:
        self._tls_context = tls_context
        self._host = host

    def clientConnectionForTLS(self, tlsProtocol: object) -> SSL.Connection:
        connection = self._tls_context.clientConnectionForTLS(tlsProtocol)
        connection.set_tlsext_host_name(self._host.encode("idna"))
        return connection
