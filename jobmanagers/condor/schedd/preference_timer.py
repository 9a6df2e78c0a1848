"""Lets a job take a scarce machine once it has waited long enough for an ordinary one.

This edits the job. A requirement on the time would need no edit, but would give every job an autocluster of its own,
and so a turn of its own with the negotiator.
"""

from contextlib import suppress

from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic, ServiceTree
from jobmanagers.batch.system import SchedulerUnreachable
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.requests import DropPreferences

_CHECKS_IN_A_WAIT = 4


class PreferenceTimer(ServiceTree):
    def __init__(self, clock: Clock, schedd: Schedd, seconds: float) -> None:
        super().__init__()
        self._clock = clock
        self._schedd = schedd
        self._seconds = seconds
        self._last_wait_ends: float | None = None
        if seconds:
            Periodic(clock, seconds / _CHECKS_IN_A_WAIT, self._check).setServiceParent(self)

    def note_waiting_job(self) -> None:
        # The schedd counts in whole seconds.
        self._last_wait_ends = self._clock.seconds() + self._seconds + 1

    async def _check(self) -> None:
        """Send one request for all the account's jobs, and no more once the last job's wait has ended."""
        started = self._clock.seconds()
        if self._last_wait_ends is None:
            return
        with suppress(SchedulerUnreachable):
            await self._schedd.ask(DropPreferences(self._seconds))
            if self._last_wait_ends < started:
                self._last_wait_ends = None
