"""Ways for a coroutine to wait, which Twisted does not have ready."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore, ensureDeferred  # noqa: TID251

from infoprovider.support.reactor import Clock

T = TypeVar("T")


class Signal:
    """Wakes those who are waiting when it rings. Anyone who comes later waits for the next time."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def wait(self) -> Deferred[None]:
        self._waiting.append(waiter := Deferred[None]())
        return waiter

    def fire(self) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.called:
                waiter.callback(None)


class Lock(DeferredSemaphore):
    """A lock, or with more places a semaphore, that can have a long line.

    Twisted's own run each waiter within the last one's release. A hundred that have nothing else to wait for overflow
    the stack, and the lock is never free again.
    """

    def __init__(self, places: int = 1) -> None:
        super().__init__(places)
        self._releases = 0

    @property
    def is_taken(self) -> bool:
        return not self.tokens

    def release(self) -> None:
        self._releases += 1
        if self._releases == 1:
            while self._releases:
                super().release()
                self._releases -= 1


def at_most(clock: Clock, seconds: float, work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T | None]:
    """When the time is up the work is cancelled, and the result is None."""
    return ensureDeferred(work).addTimeout(seconds, clock, lambda *_: None)


def shielded(work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T]:
    """Has the work's result, but cancels nothing. Once it is cancelled, Twisted drops the result that comes late."""
    result = Deferred[T]()
    ensureDeferred(work).addBoth(result.callback)
    return result
