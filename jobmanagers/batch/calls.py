"""Calls to a scheduler that may be down. A call that got no answer never counts as an answer."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from twisted.internet.task import deferLater

from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock
from jobmanagers.batch.system import SchedulerUnreachable
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")

_RETRY_SECONDS = 1


class SchedulerCalls:
    def __init__(self, clock: Clock, report_outage: Callable[[str], None]) -> None:
        self._clock = clock
        self._report_outage = report_outage
        self._lock = Lock()
        self.outage = ""
        """Why the last call got no answer."""

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make one attempt. Raises `JobError` if the scheduler does not answer."""
        try:
            return await self._attempt(attempt)
        except SchedulerUnreachable as error:
            raise JobError(Cause.UNAVAILABLE, str(error)) from error

    async def call_until_answered(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat the attempt. However many callers wait, a scheduler that is down gets one call a second."""
        while True:
            async with self._lock:
                # To cancel a call may kill a child process, so let cancels that came together pass before the next.
                await deferLater(self._clock, 0)
                try:
                    return await self._attempt(attempt)
                except SchedulerUnreachable:
                    await deferLater(self._clock, _RETRY_SECONDS)

    async def _attempt(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await attempt()
        except SchedulerUnreachable as error:
            self._set_outage(str(error))
            raise
        self._set_outage("")
        return result

    def _set_outage(self, outage: str) -> None:
        if outage != self.outage:
            self.outage = outage
            self._report_outage(outage)
