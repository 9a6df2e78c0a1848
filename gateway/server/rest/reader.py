"""Parsing what a client has sent, without keeping the other clients waiting."""

from collections.abc import Callable
from typing import TypeVar

from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from infoprovider.support.reactor import Reactor

T = TypeVar("T")
_MAX_INLINE_BYTES = 2048  # even a whole batch of texts this short does not block the reactor for long


class Reader:
    """Parses long texts in one thread of its own, so that they wait for each other and delay nothing else."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._thread = ThreadPool(0, 1, "reader")
        self._thread.start()
        reactor.addSystemEventTrigger("during", "shutdown", self._thread.stop)

    async def read(self, size: int, parse: Callable[[], T]) -> T:
        """Return the result of `parse`, which reads a text of `size` bytes. A short text is parsed at once."""
        if size <= _MAX_INLINE_BYTES:
            return parse()
        return await deferToThreadPool(self._reactor, self._thread, parse)
