"""Ways for a coroutine to wait that Twisted does not provide."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore, ensureDeferred  # noqa: TID251

from infoprovider.support.reactor import Clock

T = TypeVar("T")


class Signal:
    """An event that coroutines wait for. `fire` wakes the current waiters; later ones wait for the next `fire`."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def wait(self) -> Deferred[None]:
        waiter = Deferred[None]()
        self._waiting.append(waiter)
        return waiter

    def fire(self) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.called:
                waiter.callback(None)


class Lock(DeferredSemaphore):
    """A lock, or a semaphore if `places` is more than 1, that is safe with many waiters.

    Twisted's own locks run each waiter inside the previous waiter's release. With a hundred waiters that finish at
    once, the stack overflows and the lock is never released.
    """

    def __init__(self, places: int = 1) -> None:
        super().__init__(places)
        self._releases = 0

    @property
    def is_taken(self) -> bool:
        return not self.tokens

    def release(self) -> None:
        """Release one place. A release from inside another is left to the outer call's loop, to avoid recursion."""
        self._releases += 1
        if self._releases == 1:
            while self._releases:
                super().release()
                self._releases -= 1


def with_timeout(clock: Clock, seconds: float, work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T | None]:
    """Return the result of `work`. If it takes longer than `seconds`, cancel it and return None."""
    return ensureDeferred(work).addTimeout(seconds, clock, lambda *_: None)


def shielded(work: Deferred[T] | Coroutine[Any, Any, T]) -> Deferred[T]:
    """Return a Deferred with the result of `work`, which can be cancelled without cancelling `work`.

    After it is cancelled, Twisted drops the late result.
    """
    result = Deferred[T]()
    ensureDeferred(work).addBoth(result.callback)
    return result
