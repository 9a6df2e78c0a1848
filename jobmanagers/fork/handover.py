"""Passes a new job to a supervisor that has just finished one, so that a burst of short jobs needs few forks.

Forking Python, and then copying each page that the child touches, costs twice as much as running a short job.
"""

import os
import select
import socket
from contextlib import suppress

_WAIT_SECONDS = 0.1  # for the next job
_MAX_SPEC_BYTES = 1 << 16


class Handover:
    """A queue of offers. Each is a socket, at whose other end a free supervisor waits, or once waited.

    The spawner makes it, and its supervisors inherit it.
    """

    def __init__(self) -> None:
        self._offers, self._offering = _socket_pair()

    def give(self, spec: bytes, control: int) -> bool:
        """In the spawner: pass a job and its open FIFO to a free supervisor. Return False if none took them."""
        if len(spec) > _MAX_SPEC_BYTES:
            return False
        while True:
            try:
                _, (offer,), _, _ = socket.recv_fds(self._offers, 1, 1)
            except BlockingIOError:
                return False
            with socket.socket(fileno=offer) as supervisor, suppress(OSError):
                socket.send_fds(supervisor, [spec], [control])
                return True

    def close_spawners_end(self) -> None:
        """Call this in a new supervisor, so that its offers fail once the spawner has gone."""
        self._offers.close()

    def take(self) -> tuple[bytes, int] | None:
        """In a supervisor: wait a moment for another job. Return it with its open FIFO, or None if none came.

        Raises OSError if the spawner has gone, or has all the offers that its socket can hold.
        """
        ours, offer = _socket_pair()
        with ours:
            with offer:
                socket.send_fds(self._offering, [b"!"], [offer.fileno()])
            select.select([ours], [], [], _WAIT_SECONDS)
            # From here on the spawner cannot send, so no job is left unread.
            ours.shutdown(socket.SHUT_RD)
            spec, descriptors, _, _ = socket.recv_fds(ours, _MAX_SPEC_BYTES, 1)
        if not descriptors:
            return None
        os.set_inheritable(descriptors[0], False)
        return spec, descriptors[0]


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return connected sockets that keep each message whole, and never block."""
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
