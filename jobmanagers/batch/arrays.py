"""The arrays that a batch system has whole. It adds their tasks to its queue a few at a time.

A task's record file appears when the task enters the queue. From then on it is followed like any other job.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from infoprovider.support.background import Work, in_background
from infoprovider.support.waits import Signal
from jobmanagers.arrays import Array, read_numbers, split_task_id, task_id
from jobmanagers.batch.calls import SchedulerCalls
from jobmanagers.batch.remover import CANCEL_REASON
from jobmanagers.batch.submitter import Submitter
from jobmanagers.batch.system import BatchJob, BatchSystem
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Reporter, Status, failed
from jobmanagers.start_script import with_script_failure
from jobmanagers.states import State
from jobmanagers.tasks import task_description

_ONE_BY_ONE = Fault(Cause.UNSUPPORTED, "the remaining tasks must come one by one")


@dataclass
class _Followed:
    job: BatchJob
    array: Array
    expected: set[int]  # the tasks that have not entered the queue
    cancelled: set[int]  # those that must be removed as soon as they do
    to_bar: set[int]  # all that have been cancelled
    barred: int = 0  # how many of them the scheduler knows of
    in_queue: dict[str, JobDescription] = field(default_factory=dict)  # the tasks in it, until their end is reported
    work: Deferred[None] | None = None  # submitting it or removing it
    work_ended: Signal = field(default_factory=Signal)
    idle_with: int = 0  # how many tasks were expected, if the array was idle at the last look
    end: Fault | None = None  # why no more of its tasks will come


class WholeArrays:
    def __init__(
        self,
        system: BatchSystem,
        calls: SchedulerCalls,
        submitter: Submitter,
        follow: Callable[[str, JobDescription], None],
        report: Reporter,
    ) -> None:
        """`follow` is called with each task that enters the queue."""
        self._system = system
        self._calls = calls
        self._submitter = submitter
        self._follow = follow
        self._report = report
        self._arrays: dict[str, _Followed] = {}
        self._removals = 0  # of cancelled tasks that have entered the queue

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._arrays

    def get(self, job_id: str) -> BatchJob | None:
        return self._arrays[job_id].job if job_id in self._arrays else None

    @property
    def is_idle(self) -> bool:
        """An array that seems stuck must be looked at once more, so it keeps the manager busy."""
        return not (self._removals or any(each.work or each.idle_with for each in self._arrays.values()))

    def expects(self, job_id: str) -> bool:
        """Tell whether this is a task that has yet to enter the queue."""
        followed, number = self._find(job_id)
        return followed is not None and number in followed.expected

    def stop(self) -> None:
        arrays, self._arrays = self._arrays, {}
        for followed in arrays.values():
            if followed.work:
                followed.work.cancel()

    def submit(self, job: BatchJob, array: Array) -> None:
        if job.id not in self._arrays:
            self._start(self._add(job, array), self._submit)

    def follow(self, job: BatchJob, array: Array) -> None:
        if job.id not in self._arrays:
            self._start(self._add(job, array), self._find_tasks)

    def cancel(self, job: BatchJob, array: Array) -> None:
        self._start(self._arrays.get(job.id) or self._add(job, array), self._remove)

    def forget(self, job_id: str) -> None:
        """Stop following an array whose tasks have all ended. Its id may soon be used again."""
        if (followed := self._arrays.pop(job_id, None)) and followed.work:
            followed.work.cancel()

    async def bar_task(self, task: BatchJob) -> None:
        """If this is a task that has yet to enter the queue, return once it can no longer start."""
        followed, number = self._find(task.id)
        if followed is None or not task.description.came_with_array:
            return
        followed.expected.discard(number)
        if task.record.exists():
            return
        followed.cancelled.add(number)
        followed.to_bar.add(number)
        await self.await_work(followed.job.id)
        await self._calls.call_until_answered(partial(self._bar, followed))

    async def _bar(self, followed: _Followed) -> None:
        """Send the list of cancelled tasks, unless an earlier call has sent the whole of it."""
        if len(followed.to_bar) != followed.barred:
            numbers = list(followed.to_bar)
            await self._system.bar_tasks(followed.job, numbers)
            followed.barred = len(numbers)

    def note_record(self, job_id: str) -> None:
        """Take the news that a job's record file has changed. If that is an expected task, it is in the queue."""
        followed, number = self._find(job_id)
        if followed and number in followed.expected:
            followed.expected.remove(number)
            followed.in_queue[job_id] = _task(followed, number).description
            self._follow(job_id, followed.in_queue[job_id])
        elif followed and number in followed.cancelled:
            followed.cancelled.remove(number)
            in_background(self._remove_task(_task(followed, number)))

    async def _remove_task(self, task: BatchJob) -> None:
        self._removals += 1
        try:
            await self._calls.call_until_answered(partial(self._system.remove, task, CANCEL_REASON))
        finally:
            self._removals -= 1

    def report(self, job_id: str, status: Status) -> None:
        """Pass on a report of any job. An array's end is reported after those of its tasks."""
        followed, _ = self._find(job_id)
        if followed and status.outcome and (task := followed.in_queue.pop(job_id, None)):
            self._report(job_id, replace(status, outcome=with_script_failure(task, status.outcome)))
            self._end_if_over(followed)
        else:
            self._report(job_id, status)

    async def await_work(self, job_id: str) -> None:
        """Return once the array is not being submitted, taken up or removed."""
        while (followed := self._arrays.get(job_id)) and followed.work:
            await followed.work_ended.wait()

    async def reconcile(self) -> None:
        """Look for tasks whose entry into the queue was missed, and for arrays of which no more will come."""
        settled = [followed for followed in self._arrays.values() if not (followed.work or followed.end)]
        if not settled:
            return
        with suppress(JobError):
            queued = await self._calls.call(partial(self._system.list_arrays, [each.job for each in settled]))
            for followed in settled:
                await self._find_tasks(followed)
                if not followed.work:
                    self._compare(followed, queued.get(followed.job.id))

    def stranded_tasks(self) -> list[str]:
        """Return the unfinished tasks of arrays that have left the queue. Their records may never tell their end."""
        return [task for followed in self._arrays.values() if followed.end for task in followed.in_queue]

    def _compare(self, followed: _Followed, is_idle: bool | None) -> None:
        """Act on what the scheduler says of an array. None means that it does not have it."""
        was_idle_with, followed.idle_with = followed.idle_with, len(followed.expected) if is_idle else 0
        if is_idle is None:
            message = f"its array left {self._system.title}'s queue before the task had started"
            self._end(followed, Fault(Cause.REMOVED, message))
        elif followed.idle_with and followed.idle_with == was_idle_with:
            # The scheduler has stopped adding tasks, as it does without a word if a site's rule refuses one of them.
            self._start(followed, partial(self._remove, fault=_ONE_BY_ONE))

    def _add(self, job: BatchJob, array: Array) -> _Followed:
        expected, cancelled = (set(read_numbers(text) if text else ()) for text in (array.expected, array.cancelled))
        self._arrays[job.id] = _Followed(job, array, expected, cancelled, set(cancelled))
        return self._arrays[job.id]

    def _find(self, job_id: str) -> tuple[_Followed | None, int]:
        """Return the array that a job is a task of, and the task's number."""
        array_id, number = split_task_id(job_id) or ("", 0)
        return self._arrays.get(array_id), number

    def _start(self, followed: _Followed, work: Callable[[_Followed], Work]) -> None:
        """Start some work on an array, in place of any other."""

        def forget(_: None) -> None:
            followed.work = None
            followed.work_ended.fire()

        if followed.work:
            followed.work.cancel()
        followed.work = in_background(work(followed))
        followed.work.addCallback(forget)

    async def _submit(self, followed: _Followed) -> None:
        if not followed.expected and not followed.job.record.exists():
            self._end(followed, CANCELLED)
            return
        try:
            if followed.expected:
                submitted = await self._submitter.submit(followed.job)
                self._report(followed.job.id, Status(State.QUEUED, "", submitted.batch_id, submitted.requirements))
        except JobError as error:
            self._end(followed, error.fault)
        else:
            await self._find_tasks(followed)

    async def _remove(self, followed: _Followed, fault: Fault = CANCELLED) -> None:
        # Without a record the array was never sent, so the scheduler, which may be down, need not be asked.
        if followed.job.record.exists():
            await self._calls.call_until_answered(partial(self._system.remove, followed.job, CANCEL_REASON))
            followed.cancelled.clear()
            await self._find_tasks(followed)
        self._end(followed, fault)

    async def _find_tasks(self, followed: _Followed) -> None:
        """Follow each task that has a record file."""
        names = await deferToThread(_names_starting_with, followed.job.record.parent, f"{followed.job.id}.")
        for name in names:
            self.note_record(name.removesuffix(followed.job.record.suffix))

    def _end(self, followed: _Followed, fault: Fault) -> None:
        followed.end = followed.end or fault
        self._end_if_over(followed)

    def _end_if_over(self, followed: _Followed) -> None:
        if followed.end and not followed.in_queue and self._arrays.get(followed.job.id) is followed:
            del self._arrays[followed.job.id]
            self._report(followed.job.id, failed(followed.end))


def _task(followed: _Followed, number: int) -> BatchJob:
    job, values = followed.job, followed.array.values(followed.array.position(number) or 0)
    description = task_description(job.description, values, came_with_array=True)
    return BatchJob(task_id(job.id, number), description, job.record_of_task(number))


def _names_starting_with(folder: Path, prefix: str) -> list[str]:
    return [name for name in os.listdir(folder) if name.startswith(prefix)]
