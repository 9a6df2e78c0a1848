"""Running work that nobody waits for. A failure is logged at once, and affects nothing else."""

import gc
import time
from collections.abc import Callable, Coroutine
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from infoprovider.support.reactor import Clock, Reactor

Work = Coroutine[Any, Any, None]
log = Logger()

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def use_monotonic_timers(reactor: Reactor) -> None:
    """Make the reactor's timers run on when the system's clock is set back. Call this before any timer is set.

    `reactor.seconds()` then measures only durations. For a date, call `time.time()`.
    """
    reactor.seconds = time.monotonic  # type: ignore[method-assign]


def collect_garbage_less_often() -> None:
    """Look for cycles only after many allocations. With Python's default, a burst of jobs spends a fifth on that."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)


def in_background(work: Work) -> Deferred[None]:
    """Start the work now. To end it without an error, cancel the result."""

    async def guarded() -> None:
        try:
            await work
        except CancelledError:
            pass
        except Exception:
            log.failure("Work in the background failed")

    return Deferred.fromCoroutine(guarded())


def every(clock: Clock, seconds: float, step: Callable[[], Work], *, now: bool = False) -> Deferred[None]:
    """Repeat a step until the result is cancelled. Steps never overlap, and one that fails does not end the series."""

    async def series() -> None:
        if not now:
            await deferLater(clock, seconds)
        while True:
            try:
                await step()
            except CancelledError:
                raise
            except Exception:
                log.failure("A repeated step failed, and will be tried again")
            await deferLater(clock, seconds)

    return in_background(series())
