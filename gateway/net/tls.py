"""TLS for grid peers, which present proxy certificates."""

import socket
from contextlib import suppress
from functools import cached_property
from typing import Any

from OpenSSL import SSL
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator, IOpenSSLServerConnectionCreator
from twisted.protocols.tls import TLSMemoryBIOProtocol
from zope.interface import implementer

from gateway.security.proxies import UNREADABLE, Chain, Credential

_QUICK_ACK = getattr(socket, "TCP_QUICKACK", None)
_HANDSHAKE_BYTES = 1 << 17


@implementer(IOpenSSLServerConnectionCreator, IOpenSSLClientConnectionCreator)
class TlsContext:
    """Presents a credential, and asks for the peer's. It accepts any chain: `Trust` must verify that afterwards."""

    def __init__(self, credential: Credential | None) -> None:
        self.present(credential)

    def present(self, credential: Credential | None) -> None:
        """Use this credential for new connections. Raises ValueError if OpenSSL finds it too weak."""
        context = SSL.Context(SSL.TLS_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        # A resumed session has no chain to verify, and a ticket would be mistaken for a GSI token.
        context.set_options(SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
        context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
        context.set_session_id(b"gridgate")
        context.set_verify(SSL.VERIFY_PEER, lambda *_: True)
        if credential:
            try:
                context.use_certificate(credential.chain[0])
                context.use_privatekey(credential.key)
                for certificate in credential.chain[1:]:
                    context.add_extra_chain_cert(certificate)
            except SSL.Error as error:
                raise ValueError(f"TLS cannot use this certificate: {error}") from None
        self._context = context

    def serverConnectionForTLS(self, tlsProtocol: object) -> SSL.Connection:
        return SSL.Connection(self._context)

    clientConnectionForTLS = serverConnectionForTLS


def sends_tickets(context: SSL.Context) -> bool:
    """Return whether a server with this context sends session tickets, by trying a handshake in memory.

    Under TLS 1.3 only some versions of OpenSSL obey our options, and pyOpenSSL cannot set the number of tickets.
    """
    server, client = SSL.Connection(context), SSL.Connection(SSL.Context(SSL.TLS_METHOD))
    server.set_accept_state()
    client.set_connect_state()
    # The client's hello, the server's answer, and the client's Finished message.
    for sender, receiver in [(client, server), (server, client), (client, server)]:
        with suppress(SSL.WantReadError):
            sender.do_handshake()
        receiver.bio_write(sender.bio_read(_HANDSHAKE_BYTES))
    server.do_handshake()
    if server.get_protocol_version_name() != "TLSv1.3":
        return False
    try:
        server.bio_read(1)
    except SSL.WantReadError:
        return False
    return True


class NoDelayTLS(TLSMemoryBIOProtocol):
    """TLS without delays: each write is sent at once as its own record, and each read is acknowledged at once.

    Globus leaves Nagle's algorithm on, so a delayed acknowledgement costs 40 ms.
    """

    transport: Any

    def makeConnection(self, transport: Any) -> None:
        transport.setTcpNoDelay(True)
        super().makeConnection(transport)

    def dataReceived(self, data: bytes) -> None:
        if _QUICK_ACK:
            self.transport.getHandle().setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, 1)
        super().dataReceived(data)

    @cached_property
    def peer_chain(self) -> Chain:
        """The chain that the peer presented in the handshake, not verified. Raises ValueError if it cannot be read."""
        try:
            leaf = self.getHandle().get_peer_certificate(as_cryptography=True)
            rest = self.getHandle().get_peer_cert_chain(as_cryptography=True) or []
        except UNREADABLE as error:
            raise ValueError(str(error)) from None
        # OpenSSL lists a server's own certificate in the chain, but not a client's.
        return (leaf, *(other for other in rest if other != leaf)) if leaf else ()
