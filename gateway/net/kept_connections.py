"""Connections that stay open between HTTP requests. For a small file, a TLS handshake costs more than the transfer."""

from collections.abc import Hashable

from gateway.net.stream import Stream

_IDLE_SECONDS = 10


class KeptConnections:
    """Keeps at most `limit` idle connections. Each is given out only to its owner, who has checked its server."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._idle: dict[Stream, tuple[object, Hashable]] = {}  # oldest first, each with its owner and its server

    def keep(self, owner: object, server: Hashable, stream: Stream) -> None:
        stream.set_timeout(_IDLE_SECONDS)
        self._idle[stream] = owner, server
        if len(self._idle) > self._limit:
            self._close(next(iter(self._idle)))

    def take(self, owner: object, server: Hashable) -> Stream | None:
        """Return one of the owner's connections to this server, if one is still fit for a request."""
        for stream in [stream for stream, key in self._idle.items() if key == (owner, server)]:
            if stream.is_quiet:
                del self._idle[stream]
                return stream
            self._close(stream)
        return None

    def close_all(self, owner: object) -> None:
        for stream in [stream for stream, (its_owner, _) in self._idle.items() if its_owner is owner]:
            self._close(stream)

    def _close(self, stream: Stream) -> None:
        del self._idle[stream]
        stream.close()
