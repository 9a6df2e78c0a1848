"""The listening side of every port: TLS, and a limit on the connections that are open over all of them."""

from collections import Counter
from typing import Any

from twisted.internet.interfaces import IProtocolFactory
from twisted.protocols.tls import TLSMemoryBIOFactory

from gateway.audit import audit
from gateway.config import LimitSettings
from gateway.security.tls import Presenter, PromptTLS


class Connections:
    def __init__(self, limits: LimitSettings) -> None:
        self._limits = limits
        self._addresses: dict[object, str] = {}
        self._by_address: Counter[str] = Counter()

    def serve(
        self, factory: IProtocolFactory, presenter: Presenter, protocol: type[PromptTLS] = PromptTLS
    ) -> IProtocolFactory:
        server = _Server(self, presenter, factory)
        server.protocol = protocol
        return server

    def has_room_for(self, address: str) -> bool:
        limits = self._limits
        return len(self._addresses) < limits.connections and self._by_address[address] < limits.connections_per_address

    def opened(self, connection: object, address: str) -> None:
        self._addresses[connection] = address
        self._by_address[address] += 1

    def closed(self, connection: object) -> None:
        self._by_address -= Counter([self._addresses.pop(connection)])


class _Server(TLSMemoryBIOFactory):
    def __init__(self, connections: Connections, presenter: Presenter, factory: IProtocolFactory) -> None:
        super().__init__(presenter, False, factory)
        self._connections = connections

    def buildProtocol(self, addr: Any) -> Any:
        if not self._connections.has_room_for(addr.host):
            audit("connection.refused", address=addr.host, reason="too many connections are open")
            return None
        protocol = super().buildProtocol(addr)
        self._connections.opened(protocol, addr.host)
        return protocol

    def unregisterProtocol(self, p: Any) -> None:
        super().unregisterProtocol(p)
        self._connections.closed(p)
