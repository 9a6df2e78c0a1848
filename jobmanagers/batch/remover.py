"""Gets jobs out of a scheduler's queue. Those that wait while one call is in flight go together in the next."""

from dataclasses import dataclass
from functools import partial

from jobmanagers.batch.calls import SchedulerCalls
from jobmanagers.batch.line import Line
from jobmanagers.batch.system import BatchJob, BatchSystem

CANCEL_REASON = "cancelled through the gateway"


@dataclass(frozen=True, eq=False)
class _Removal:
    job: BatchJob
    reason: str


class Remover:
    def __init__(self, system: BatchSystem, calls: SchedulerCalls) -> None:
        self._system = system
        self._line: Line[_Removal, bool] = Line(partial(calls.call_until_answered, self._attempt))

    async def remove(self, job: BatchJob, reason: str) -> bool:
        """Remove the job. Return False if it may never have been in the queue, and is not there now."""
        return await self._line.join(_Removal(job, reason), kind=reason)

    async def _attempt(self) -> None:
        group = self._line.next_group()
        jobs = {removal.job.id: removal.job for removal in group}
        queued = set(jobs)
        if not await self._system.remove_group([removal.job for removal in group], group[0].reason):
            queued = set(await self._system.list_queue(jobs))
        for removal in group:
            self._line.answer(removal, removal.job.id in queued)
