"""What the gatekeeper and the job contacts share: one request on each connection, from a verified caller."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from twisted.internet.protocol import Factory

from gateway.net.stream import Stream, stream_factory
from gateway.security.access import Access
from gateway.security.trust import Identity
from gateway.server.audit import audit
from gateway.server.gram import wire
from jobmanagers.faults import JobError

WORK_SECONDS = 120  # for the gateway's own part, once the request has come

Handler = Callable[[Stream, Identity], Awaitable[bytes]]


def gram_server(
    handler: Handler, access: Access, seconds: float, hear_out: Callable[[Stream], Awaitable[None]] | None = None
) -> Factory:
    """The handler gives the reply. The caller has `seconds` for the handshake and the request.

    `hear_out` takes a caller whose certificate is refused to the point where they will read that.
    """

    async def converse(stream: Stream) -> None:
        identity = None
        try:
            identity = access.trust.identify(await stream.handshake())
            stream.write(await handler(stream, identity))
        except ConnectionError as error:
            _log("connection.lost", stream, error, identity)
        except JobError as error:
            refused(stream, error, identity)
            if hear_out and identity is None:
                with suppress(ConnectionError, wire.Malformed):
                    await hear_out(stream)
            stream.write(wire.reply(status=HTTPStatus.FORBIDDEN))
        except wire.Malformed as error:
            refused(stream, error, identity)
            stream.write(wire.reply(status=HTTPStatus.BAD_REQUEST))

    return stream_factory(converse, seconds)


def refused(stream: Stream, reason: Exception | str, identity: Identity | None = None) -> None:
    _log("access.refused", stream, reason, identity)


def _log(event: str, stream: Stream, reason: Exception | str, identity: Identity | None) -> None:
    address = stream.transport.getPeer().host
    audit(event, door="gram", address=address, identity=identity and identity.subject, reason=str(reason))
