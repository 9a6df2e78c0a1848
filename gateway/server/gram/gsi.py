"""GSI on the gatekeeper's port: TLS in tokens, and a delegation straight after the handshake."""

from functools import lru_cache
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from OpenSSL import SSL
from twisted.logger import Logger
from twisted.python.failure import Failure

from gateway.net.stream import Stream
from gateway.net.tls import NoDelayTLS, sends_tickets
from gateway.security.delegation import KeyOffer
from gateway.security.proxies import UNREADABLE, Chain
from gateway.server.gram.wire import Malformed

DELEGATE, DO_NOT_DELEGATE = b"D", b"0"
_MAX_TOKEN = 1 << 17
_RECORD_TYPES = range(20, 25)
log = Logger()


class TokenTLS(NoDelayTLS):
    """TLS that also accepts GSI tokens. A client puts a 4-byte length before some records, but not all."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._undecided = b""  # the start of a header, still too short to tell a token from a record
        self._remaining = 0  # bytes left of the current token or record

    def makeConnection(self, transport: Any) -> None:
        super().makeConnection(transport)
        connection = self.getHandle()
        if _needs_tls_1_2(connection.get_context()):
            connection.set_options(SSL.OP_NO_TLSv1_3)

    def dataReceived(self, data: bytes) -> None:
        data, records, position = self._undecided + data, [], 0
        while len(data) - position >= (1 if self._remaining else 5):
            if not self._remaining and data[position] in _RECORD_TYPES:
                self._remaining = 5 + int.from_bytes(data[position + 3 : position + 5])
            elif not self._remaining:
                self._remaining = int.from_bytes(data[position : position + 4])
                position += 4
            if self._remaining > _MAX_TOKEN:
                self.failVerification(Failure(SSL.Error(_too_long(self._remaining))))
                return
            records.append(data[position : position + self._remaining])
            position += len(records[-1])
            self._remaining -= len(records[-1])
        self._undecided = data[position:]
        if received := b"".join(records):
            super().dataReceived(received)


@lru_cache(maxsize=1)  # the context changes only with the host's certificate
def _needs_tls_1_2(context: SSL.Context) -> bool:
    """Return whether TLS 1.3 must be turned off, because Globus would mistake a session ticket for a GSI token."""
    if not sends_tickets(context):
        return False
    log.info(
        "The GRAM port speaks only TLS 1.2, because {openssl} sends TLS 1.3 session tickets, which Globus cannot read."
        " For TLS 1.3, install cryptography's wheel from PyPI, which has its own OpenSSL",
        openssl=SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode(),
    )
    return True


def ends_with_nul(stream: Stream) -> bool:
    """Return whether the server must send a NUL to end the handshake.

    GSI requires that under TLS 1.3, where the client sends the handshake's last message.
    """
    return bool(stream.transport.getHandle().get_protocol_version_name() == "TLSv1.3")


async def will_delegate(stream: Stream) -> bool:
    """End the handshake, and return whether the client will delegate a proxy."""
    if ends_with_nul(stream):
        stream.write(b"\0")
    flag = await stream.read(1)
    if flag not in (DELEGATE, DO_NOT_DELEGATE):
        raise Malformed("the client does not speak GSI")
    return flag == DELEGATE


async def exchange(stream: Stream, offer: KeyOffer) -> x509.Certificate:
    """Send a certificate request to the client, and return the certificate that it signs."""
    stream.write(offer.request.public_bytes(Encoding.DER))
    (certificate,) = certificates(await read_der(stream))
    return certificate


async def exchange_renewal(stream: Stream, offer: KeyOffer) -> Chain:
    """Receive a renewed proxy's whole chain at a job contact, where each message has its length before it."""
    if await _read_sized(stream) != DELEGATE:
        raise Malformed("a renewal must start with a delegation")
    request = offer.request.public_bytes(Encoding.DER)
    stream.write(len(request).to_bytes(4) + request)
    return certificates(await _read_sized(stream))


async def read_der(stream: Stream) -> bytes:
    """Read one certificate or certificate request in DER."""
    header = await stream.read(4)
    return header + await stream.read(_der_length(header) - 4)


def certificates(der: bytes) -> Chain:
    """Parse certificates in DER that follow each other."""
    chain, position = [], 0
    while position < len(der):
        end = position + _der_length(der[position : position + 4])
        try:
            chain.append(x509.load_der_x509_certificate(der[position:end]))
        except UNREADABLE:
            raise Malformed("what was delegated is not a certificate") from None
        position = end
    return tuple(chain)


def _der_length(header: bytes) -> int:
    """Return the whole length of a certificate or request, from its first four bytes.

    For a 2048-bit key, it is always a DER sequence with two bytes of length.
    """
    if header[:2] != b"\x30\x82":
        raise Malformed("what was delegated is not a certificate")
    return 4 + int.from_bytes(header[2:])


async def _read_sized(stream: Stream) -> bytes:
    """Read a 4-byte length, and then that many bytes."""
    if (size := int.from_bytes(await stream.read(4))) > _MAX_TOKEN:
        raise Malformed(_too_long(size))
    return await stream.read(size)


def _too_long(size: int) -> str:
    return f"a token of {size} bytes is over the limit of {_MAX_TOKEN}"
