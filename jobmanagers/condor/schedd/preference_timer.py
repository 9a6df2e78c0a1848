"""Lets jobs that have waited long enough for an ordinary machine take a scarce one.

A requirement on the time would need no edits, but would give every job an autocluster of its own, and so a turn of
its own with the negotiator.
"""

from infoprovider.support.background import every
from infoprovider.support.reactor import Reactor
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.requests import StopChoosing

_LOOKS_IN_A_WAIT = 4


class PreferenceTimer:
    def __init__(self, reactor: Reactor, schedd: Schedd, seconds: float) -> None:
        self._reactor = reactor
        self._schedd = schedd
        self._seconds = seconds
        self._last_runs_out: float | None = None
        if seconds:
            every(reactor, seconds / _LOOKS_IN_A_WAIT, self._look)

    def note_waiting_job(self) -> None:
        # The schedd counts in whole seconds.
        self._last_runs_out = self._reactor.seconds() + self._seconds + 1

    async def _look(self) -> None:
        """One request for all the account's jobs, and none once the patience of the last has run out."""
        if self._last_runs_out is not None:
            if self._last_runs_out < self._reactor.seconds():
                self._last_runs_out = None
            await self._schedd.call_until_answered(StopChoosing(self._seconds))
