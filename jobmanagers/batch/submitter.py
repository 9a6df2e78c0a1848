"""Gets jobs into a scheduler's queue, each at most once, in the order in which they came."""

import os
from functools import partial
from pathlib import Path
from typing import TextIO

from twisted.internet.threads import deferToThread

from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock, Signal, shielded, with_timeout
from jobmanagers.batch.calls import SchedulerCalls
from jobmanagers.batch.system import (
    BatchJob,
    BatchSystem,
    SchedulerBusy,
    SchedulerNotFound,
    SchedulerUnreachable,
    Submitted,
)
from jobmanagers.faults import JobError, describe_error

_RETRY_SECONDS = 3


class Submitter:
    """Submits each job at most once.

    A job's record is on the disk before the first attempt. Once it exists, every attempt looks for the job first.
    """

    def __init__(self, clock: Clock, system: BatchSystem, calls: SchedulerCalls) -> None:
        self._clock = clock
        self._system = system
        self._calls = calls
        self._line = Lock()
        self._job_ended = Signal()
        self.delay = ""
        """Why the scheduler has no room just now."""

    async def submit(self, job: BatchJob) -> Submitted:
        """Return once the scheduler has the job. Raises `JobError` if it is refused permanently."""
        # An earlier attempt may be running, even if the job would now be refused.
        if job.record.exists() and (found := await self._calls.call_until_answered(partial(self._system.find, job))):
            return found
        text = await self._system.render(job)
        # While the scheduler has no room, only the first job in line asks again.
        async with self._line:
            while True:
                result = await self._calls.call_until_answered(partial(self._attempt, job, text))
                self.delay = str(result) if isinstance(result, SchedulerBusy) else ""
                if isinstance(result, Submitted):
                    return result
                if isinstance(result, JobError):
                    raise result
                await with_timeout(self._clock, _RETRY_SECONDS, self._job_ended.wait())

    def note_ended_job(self) -> None:
        self._job_ended.fire()

    async def _attempt(self, job: BatchJob, text: str) -> Submitted | SchedulerBusy | JobError:
        """Return the scheduler's answer, whichever it is."""
        is_first = not job.record.exists()
        # During an outage, this question comes before the record. A job with no record can be cancelled at once.
        if (not is_first or self._calls.outage) and (found := await self._system.find(job)):
            return found
        if is_first:
            await _create_record(job.record)
        try:
            return await self._system.submit(job, text)
        except (SchedulerBusy, JobError) as answer:
            return answer
        except SchedulerNotFound:
            if is_first:
                job.record.unlink(missing_ok=True)
            raise


async def _create_record(path: Path) -> None:
    """Create the job's record and sync it. It exists at once, so a cancel that comes during the sync finds it."""
    try:
        file = path.open("x")
        await shielded(deferToThread(_sync_and_close, file))
    except OSError as error:
        raise SchedulerUnreachable(f"the job cannot be recorded: {describe_error(error)}") from error


def _sync_and_close(file: TextIO) -> None:
    with file:
        os.fsync(file)
