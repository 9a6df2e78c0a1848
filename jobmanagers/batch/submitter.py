"""Gets jobs into a scheduler's queue, each at most once. Those that wait for one call go together in the next."""

from functools import partial
from pathlib import Path

from twisted.internet.threads import deferToThread

from infoprovider.support import disk
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Signal, shielded, with_timeout
from jobmanagers.batch.calls import SchedulerCalls
from jobmanagers.batch.line import MAX_GROUP, Line
from jobmanagers.batch.system import (
    BatchJob,
    BatchSystem,
    Rendered,
    SchedulerBusy,
    SchedulerNotFound,
    SchedulerUnreachable,
    Submitted,
)
from jobmanagers.faults import JobError, describe_error

_RETRY_SECONDS = 3


class Submitter:
    """Submits each job at most once.

    A job's record is on the disk before an attempt, and is deleted only if the scheduler certainly does not have the
    job. So a job with a record is looked for before it is submitted.

    A group that fails says nothing about any one of its jobs. The next group is half as large, until the cause is alone
    or the scheduler's limit is met. Each success doubles the size again.
    """

    def __init__(self, clock: Clock, system: BatchSystem, calls: SchedulerCalls) -> None:
        self._clock = clock
        self._system = system
        self._calls = calls
        self._line: Line[Rendered, Submitted] = Line(self._submit_next)
        self._group_size = MAX_GROUP
        self._job_ended = Signal()
        self.delay = ""
        """Why the scheduler has no room just now."""

    async def submit(self, job: BatchJob) -> Submitted:
        """Return once the scheduler has the job. Raises `JobError` if it is refused permanently."""
        # An earlier attempt may be running, even if the job would now be refused.
        if job.record.exists() and (found := await self._calls.call_until_answered(partial(self._find, job))):
            return found
        rendered = Rendered(job, await self._system.render(job))
        return await self._line.join(rendered, self._system.kind(rendered))

    def note_ended_job(self) -> None:
        self._job_ended.fire()

    async def _submit_next(self) -> None:
        self.delay = await self._calls.call_until_answered(self._attempt)
        # While the scheduler has no room, only the first job in line asks again.
        if self.delay:
            await with_timeout(self._clock, _RETRY_SECONDS, self._job_ended.wait())

    async def _attempt(self) -> str:
        """Submit the next group. If there is no room even for its first job, return why."""
        group = await self._not_yet_submitted(self._line.next_group(self._group_size))
        if not group:
            return ""
        try:
            submitted = await self._send(group)
        except SchedulerUnreachable:
            self._shrink(group)
            raise
        except SchedulerBusy as busy:
            self._shrink(group)
            return str(busy) if len(group) == 1 else ""
        except JobError as refusal:
            self._shrink(group)
            if len(group) == 1:
                self._line.answer(group[0], refusal)
            return ""
        self._group_size = min(2 * self._group_size, MAX_GROUP)
        for rendered in group:
            self._line.answer(rendered, submitted)
        return ""

    async def _not_yet_submitted(self, group: list[Rendered]) -> list[Rendered]:
        """Answer the jobs that an earlier attempt got through. Return the others, unless they were cancelled."""
        for rendered in group:
            # One question may come before any record. A job with no record can be cancelled or withdrawn at once.
            tests_outage = (self._calls.outage or self._system.has_alternatives) and rendered is group[0]
            if (tests_outage or rendered.job.record.exists()) and (found := await self._find(rendered.job)):
                self._line.answer(rendered, found)
        return [rendered for rendered in group if rendered in self._line]

    async def _find(self, job: BatchJob) -> Submitted | None:
        found = await self._system.find(job)
        if not found:
            job.record.unlink(missing_ok=True)
        return found

    async def _send(self, group: list[Rendered]) -> Submitted:
        records = [rendered.job.record for rendered in group]
        await _create_records(records)
        try:
            return await self._system.submit_group(group)
        except (SchedulerBusy, SchedulerNotFound, JobError):
            for record in records:
                record.unlink(missing_ok=True)
            raise

    def _shrink(self, group: list[Rendered]) -> None:
        self._group_size = max(len(group) // 2, 1)


async def _create_records(paths: list[Path]) -> None:
    """Create empty records and sync their folder. They exist at once, so a cancel during the sync finds them."""
    try:
        for path in paths:
            path.touch(exist_ok=False)
        await shielded(deferToThread(disk.sync, paths[0].parent))
    except OSError as error:
        raise SchedulerUnreachable(f"the job cannot be recorded: {describe_error(error)}") from error
