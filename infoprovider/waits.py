"""Ways for a coroutine to wait, which Twisted does not have ready."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, ensureDeferred

T = TypeVar("T")


class Bell:
    """Wakes those who are waiting when it rings. Anyone who comes later waits for the next time."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def wait(self) -> Deferred[None]:
        self._waiting.append(waiter := Deferred[None](self._forget))
        return waiter

    def ring(self) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.called:
                waiter.callback(None)

    def _forget(self, cancelled: Deferred[None]) -> None:
        self._waiting = [waiter for waiter in self._waiting if waiter is not cancelled]


def at_most(clock: Any, seconds: float, work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T | None]:
    """When the time is up the work is cancelled, and the result is None."""
    return ensureDeferred(work).addTimeout(seconds, clock, lambda *_: None)


def shielded(work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T]:
    """Has the work's result, but cancels nothing. Once it is cancelled, Twisted drops the result that comes late."""
    result = Deferred[T]()
    ensureDeferred(work).addBoth(result.callback)
    return result
