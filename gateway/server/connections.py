"""What all listening ports share: TLS, and limits on the number of open connections."""

from collections import Counter
from typing import Any, Protocol, cast, runtime_checkable

from twisted.internet.interfaces import IProtocolFactory
from twisted.protocols.tls import TLSMemoryBIOFactory

from gateway.net.addresses import origin
from gateway.net.tls import NoDelayTLS, TlsContext
from gateway.server.audit import audit
from gateway.settings.gateway import LimitSettings
from infoprovider.support.open_files import share_of_open_files
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Signal


@runtime_checkable
class Persistent(Protocol):
    """A protocol that keeps its connection open for further requests."""

    def take_last_request(self) -> None:
        """Close the connection after the request that is in progress or expected, or now if there is none."""


class Connections(AsyncService):
    """Counts the open connections of all ports, and aborts them when the server stops."""

    def __init__(self, limits: LimitSettings) -> None:
        self._limits = limits
        self._descriptors = share_of_open_files(5 / 16)
        self._addresses: dict[NoDelayTLS, str] = {}
        self._by_address: Counter[str] = Counter()
        self._all_closed = Signal()

    async def finish(self) -> None:
        """Wait until every connection has had its answer, and has closed. The ports must accept no more."""
        for connection in list(self._addresses):
            # A GRAM connection has only one request anyway.
            if isinstance(connection.wrappedProtocol, Persistent):
                connection.wrappedProtocol.take_last_request()
        if self._addresses:
            await self._all_closed.wait()

    async def stop(self) -> None:
        for connection in list(self._addresses):
            connection.abortConnection()

    def serve(
        self, factory: IProtocolFactory, tls_context: TlsContext, protocol: type[NoDelayTLS] = NoDelayTLS
    ) -> IProtocolFactory:
        """Wrap a protocol factory in TLS and in the limits."""
        server = _LimitedFactory(self, tls_context, factory)
        server.protocol = protocol
        return server

    def refusal(self, address: str) -> str:
        """Return why a new connection from the address must be refused, or "" if it may open."""
        limit = self._limits.connections
        if len(self._addresses) >= limit:
            return f"{limit} connections are open, which is all that limits.connections allows"
        if len(self._addresses) >= self._descriptors:
            return f"{self._descriptors} connections are open, which is all that the limit of open files allows"
        limit = self._limits.connections_per_address
        if self._by_address[origin(address)] >= limit:
            return f"{limit} connections are open from there, which is all that limits.connections_per_address allows"
        return ""

    def opened(self, connection: NoDelayTLS, address: str) -> None:
        address = self._addresses[connection] = origin(address)
        self._by_address[address] += 1

    def closed(self, connection: NoDelayTLS) -> None:
        address = self._addresses.pop(connection)
        self._by_address[address] -= 1
        if not self._by_address[address]:
            del self._by_address[address]
        if not self._addresses:
            self._all_closed.fire()


class _LimitedFactory(TLSMemoryBIOFactory):
    """A TLS factory that refuses connections beyond the limits."""

    def __init__(self, connections: Connections, tls_context: TlsContext, factory: IProtocolFactory) -> None:
        super().__init__(tls_context, False, factory)
        self._connections = connections

    def buildProtocol(self, addr: Any) -> Any:
        if reason := self._connections.refusal(addr.host):
            audit("connection.refused", address=addr.host, reason=reason)
            return None
        protocol = cast(NoDelayTLS, super().buildProtocol(addr))
        self._connections.opened(protocol, addr.host)
        return protocol

    def unregisterProtocol(self, p: Any) -> None:
        super().unregisterProtocol(p)
        self._connections.closed(p)
