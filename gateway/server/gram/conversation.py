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

WORK_SECONDS = 120  # the timeout for answering, once the request has arrived

Handler = Callable[[Stream, Identity], Awaitable[bytes]]


def gram_server(
    handler: Handler, access: Access, seconds: float, discard_request: Callable[[Stream], Awaitable[None]] | None = None
) -> Factory:
    """Return a factory that verifies each caller's certificate, and sends the reply that `handler` returns.

    The caller has `seconds` for the handshake and the request. If `handler` raises `JobError`, the reply is HTTP 403.
    A Globus client reads no reply until it has sent its request. So if its certificate is refused, `discard_request`
    reads that request first.
    """

    async def serve(stream: Stream) -> None:
        identity = None
        try:
            identity = access.trust.identify(await stream.handshake())
            stream.write(await handler(stream, identity))
        except ConnectionError as error:
            _log("connection.lost", stream, error, identity)
        except JobError as error:
            log_refusal(stream, error, identity)
            if discard_request and identity is None:
                with suppress(ConnectionError, wire.Malformed):
                    await discard_request(stream)
            stream.write(wire.reply(status=HTTPStatus.FORBIDDEN))
        except wire.Malformed as error:
            log_refusal(stream, error, identity)
            stream.write(wire.reply(status=HTTPStatus.BAD_REQUEST))

    return stream_factory(serve, seconds)


def log_refusal(stream: Stream, reason: Exception | str, identity: Identity | None = None) -> None:
    _log("access.refused", stream, reason, identity)


def _log(event: str, stream: Stream, reason: Exception | str, identity: Identity | None) -> None:
    subject = identity.subject if identity else None
    audit(event, door="gram", address=stream.transport.getPeer().host, identity=subject, reason=str(reason))
