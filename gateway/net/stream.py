"""A connection that a coroutine reads and writes in turn, for protocols that are one conversation."""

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
from gateway.net.tls import PromptTLS, TlsContext
from gateway.security.proxies import Chain
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Signal, shielded

_MAX_BUFFERED = 1 << 22
_CLOSE_SECONDS = 5


@implementer(IHandshakeListener, IPushProducer)
class Stream(Protocol, TimeoutMixin):
    """Whatever goes wrong with the connection is raised as `ConnectionError`."""

    transport: Any

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._buffer = bytearray()
        self._news = Signal()
        self._ended = ""
        self._secured = self._congested = self._paused = self._closing = False
        self._closed_by_peer: type | None = None  # how it did

    async def handshake(self) -> Chain:
        """The chain that the peer showed, not yet verified."""
        while not self._secured:
            await self._event()
        return self._chain

    async def read_some(self, *, may_drop: bool = False) -> bytes:
        """All that has come; nothing only if the peer has closed. Unless it `may_drop`, it must do so in good order."""
        while not self._buffer and not self._ended:
            await self._event()
        if not (self._buffer or self._closed_by_peer is ConnectionDone or (may_drop and self._closed_by_peer)):
            raise ConnectionError(self._ended)
        return self._take(len(self._buffer))

    async def read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            await self._event()
        return self._take(size)

    async def read_through(self, marker: bytes, limit: int) -> bytes:
        while (found := self._buffer.find(marker, 0, limit)) < 0:
            if len(self._buffer) >= limit:
                raise ValueError(f"more than {limit} bytes came without an end")
            await self._event()
        return self._take(found + len(marker))

    def write(self, data: bytes) -> None:
        self.transport.write(data)

    async def drain(self) -> None:
        while self._congested or self._ended:
            await self._event()

    def allow(self, seconds: float) -> None:
        """Gives the conversation this long from now."""
        if not self._ended:
            self.setTimeout(seconds)

    def close(self) -> None:
        self._closing = True
        self._take(len(self._buffer))
        if not self._ended:
            self.setTimeout(_CLOSE_SECONDS)
            self.transport.unregisterProducer()
            self.transport.loseConnection()

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        if self._paused and not self._ended:
            self._paused = False
            self.transport.resumeProducing()
        return taken

    async def _event(self) -> None:
        if self._ended:
            raise ConnectionError(self._ended)
        await self._news.wait()

    # What Twisted calls.

    def connectionMade(self) -> None:
        self.setTimeout(self._seconds)
        self.transport.registerProducer(self, True)

    def handshakeCompleted(self) -> None:
        try:
            self._chain: Chain = self.transport.peer_chain
        except ValueError:
            self._chain = ()
        self._secured = True
        self._news.fire()

    def dataReceived(self, data: bytes) -> None:
        if self._closing:
            return
        self._buffer += data
        if len(self._buffer) > _MAX_BUFFERED and not self._paused:
            self._paused = True
            self.transport.pauseProducing()
        self._news.fire()

    def timeoutConnection(self) -> None:
        self._ended = "the other side did not answer in time"
        self.transport.abortConnection()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.setTimeout(None)
        self._closed_by_peer = None if self._ended else reason.type
        self._ended = self._ended or (f"TLS failed: {reason.value}" if reason.check(SSL.Error) else "connection closed")
        self._news.fire()

    def pauseProducing(self) -> None:
        self._congested = True

    def resumeProducing(self) -> None:
        self._congested = False
        self._news.fire()

    def stopProducing(self) -> None:
        pass


def conversations(converse: Callable[[Stream], Awaitable[None]], seconds: float) -> Factory:
    """A server that has one conversation on each connection, and then closes it."""

    class Served(Stream):
        def connectionMade(self) -> None:
            super().connectionMade()
            in_background(self.serve())

        async def serve(self) -> None:
            with closing(self), suppress(ConnectionError):
                await converse(self)

    return Factory.forProtocol(lambda: Served(seconds))


async def connect(
    reactor: Reactor,
    host: str,
    port: int,
    seconds: float,
    tls_context: TlsContext | None,
    allowed: LocalAddresses = None,
) -> Stream:
    """Open a connection. Raises `AddressRefused` if the host has only local addresses that are not `allowed`.

    With a tls_context it is TLS, and the caller must judge the result of `handshake` before it sends anything.
    """
    stream = Stream(seconds)
    factory: Any = Factory.forProtocol(lambda: stream)
    if tls_context:
        factory = TLSMemoryBIOFactory(_ToHost(tls_context, host), True, factory)
        factory.protocol = PromptTLS
    guarded: Any = _GuardedReactor(reactor, allowed)
    attempt = HostnameEndpoint(guarded, host, port, timeout=seconds).connect(factory)
    try:
        # Twisted reports a cancelled attempt as one of its own errors, which would pass for a failure to connect.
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
    """Judges each address after the name is resolved, so that no name or redirect can lead to a forbidden one."""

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
class _ToHost:
    """A web server may need to be told which of its names is meant."""

    def __init__(self, tls_context: TlsContext, host: str) -> None:
        self._tls_context = tls_context
        self._host = host

    def clientConnectionForTLS(self, tlsProtocol: object) -> SSL.Connection:
        connection = self._tls_context.clientConnectionForTLS(tlsProtocol)
        connection.set_tlsext_host_name(self._host.encode("idna"))
        return connection
