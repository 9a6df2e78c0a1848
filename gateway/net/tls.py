"""TLS as the grid speaks it."""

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
    """Shows a credential, which may be replaced, and asks for the peer's. It accepts any: `Trust` judges that."""

    def __init__(self, credential: Credential | None) -> None:
        self.present(credential)

    def present(self, credential: Credential | None) -> None:
        """Raises ValueError for one that OpenSSL finds too weak to show."""
        context = SSL.Context(SSL.TLS_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        # A resumed session has no chain to judge, and a ticket would be taken for a GSI token.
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
    """Whether a server with this context sends session tickets after a handshake. Tries one, in memory.

    Under TLS 1.3 only some versions of OpenSSL obey our options, and pyOpenSSL cannot set the number of tickets.
    """
    server, client = SSL.Connection(context), SSL.Connection(SSL.Context(SSL.TLS_METHOD))
    server.set_accept_state()
    client.set_connect_state()
    # The client's hello, the server's answer, and the client's last word.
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


class PromptTLS(TLSMemoryBIOProtocol):
    """Each write is a record of its own, sent at once, and each read is acknowledged at once.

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
        """What the peer showed in the handshake, unverified. Raises ValueError."""
        try:
            leaf = self.getHandle().get_peer_certificate(as_cryptography=True)
            rest = self.getHandle().get_peer_cert_chain(as_cryptography=True) or []
        except UNREADABLE as error:
            raise ValueError(str(error)) from None
        # OpenSSL lists a server's own certificate with the rest, a client's not.
        return (leaf, *(each for each in rest if each != leaf)) if leaf else ()
