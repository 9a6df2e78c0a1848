"""Gives the machine of a throttled array's task to the next task, without a wait for the negotiator.

The next task enters the queue only after the last one has left it. By then the schedd would have given up the machine,
and with HTCondor's usual timing the new task would wait 20 to 60 s. So a task asks the schedd to keep its claim for a
moment. The schedd must then be prompted to use that claim; HTCondor 25 ignores a request to reschedule.
"""

from contextlib import suppress

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.services import AsyncService
from jobmanagers.batch.system import SchedulerUnreachable
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.requests import UseIdleClaims

_PAUSES = (0.1, 1)  # The last task's shadow must have exited, and nothing tells of that.


class IdleClaims(AsyncService):
    def __init__(self, clock: Clock, schedd: Schedd) -> None:
        self._clock = clock
        self._schedd = schedd
        self._pauses: list[float] = []
        self._work: Deferred[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._work is None or self._work.called

    async def stop(self) -> None:
        if self._work:
            self._work.cancel()

    def note_new_task(self) -> None:
        self._pauses = list(_PAUSES)
        if self.is_idle:
            self._work = in_background(self._use_claims())

    async def _use_claims(self) -> None:
        while self._pauses:
            await deferLater(self._clock, self._pauses.pop(0))
            with suppress(SchedulerUnreachable):
                await self._schedd.ask(UseIdleClaims())
