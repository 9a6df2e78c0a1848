"""Parsing what a client has sent, without keeping the other clients waiting."""

from collections.abc import Callable
from typing import TypeVar

from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from infoprovider.support.reactor import Reactor

T = TypeVar("T")
_QUICKLY_READ = 2048  # bytes; a whole batch of such texts does not hold the reactor for long


class Reader:
    """It has one thread, so that long requests wait for each other and for nothing else."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._thread = ThreadPool(0, 1, "reader")
        self._thread.start()
        reactor.addSystemEventTrigger("during", "shutdown", self._thread.stop)

    async def read(self, size: int, parse: Callable[[], T]) -> T:
        return parse() if size <= _QUICKLY_READ else await deferToThreadPool(self._reactor, self._thread, parse)
