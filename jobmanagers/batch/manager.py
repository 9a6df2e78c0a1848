"""The job manager for any batch system. It submits jobs, follows them, and reports each change."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from infoprovider.support.background import every, in_background
from infoprovider.support.services import Periodic
from infoprovider.support.waits import Signal
from jobmanagers.backend import Backend, ManagerContext
from jobmanagers.batch.arrays import WholeArrays
from jobmanagers.batch.calls import SchedulerCalls
from jobmanagers.batch.progress import Progress
from jobmanagers.batch.remover import CANCEL_REASON, Remover
from jobmanagers.batch.submitter import Submitter
from jobmanagers.batch.system import BatchJob, BatchSystem
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.listing import Rows
from jobmanagers.manager import CANCELLED, Action, JobManager, Outcome, Status, failed
from jobmanagers.states import State

_RETRY_SECONDS = 1
_REFRESHES_AT_ONCE = 200  # before other work gets its turn
_REFRESH_DELAY = 0.0001  # seconds for each copy, because every refresh ends by looking at all of them
_ACTS_ON = {Action.SUSPEND: State.RUNNING, Action.RESUME: State.SUSPENDED, Action.RELEASE: State.HELD}
_ACT_ATTEMPTS = 10
_ACT_PAUSE_SECONDS = 0.2


@dataclass
class _Followed:
    """A job that has not ended."""

    job: BatchJob
    progress: Progress
    submitting: Deferred[None] | None = None
    removing: Deferred[None] | None = None
    next_refresh: IDelayedCall | None = None
    requirements: str = ""
    reported: Status | None = None

    @property
    def awaits_scheduler(self) -> bool:
        """Whether it waits to be submitted or removed. Until then, its absence from the queue means nothing."""
        return bool(self.submitting or (self.removing and not self.removing.called))


class BatchManager(JobManager):
    def __init__(self, context: ManagerContext, system: BatchSystem, reconcile_seconds: float) -> None:
        """Every `reconcile_seconds`, the jobs are compared with the scheduler's queue."""
        super().__init__(system, Periodic(context.reactor, reconcile_seconds, self.reconcile))
        self._clock = context.reactor
        self._records = context.records
        self._system = system
        self._calls = SchedulerCalls(context.reactor, context.report_outage)
        self._submitter = Submitter(context.reactor, system, self._calls)
        self._remover = Remover(system, self._calls)
        self._jobs: dict[str, _Followed] = {}
        self._arrays = WholeArrays(system, self._calls, self._submitter, self.follow, context.report)
        self._report = self._arrays.report
        self._wait_for_home = context.wait_for_home
        self._ending: set[str] = set()  # the jobs whose results are being put in place
        self._due: set[str] = set()  # those to compare with the queue
        self._became_due = Signal()
        self._comparisons = 0  # that are under way
        system.watch(self._on_news)

    @property
    def is_idle(self) -> bool:
        if self._ending or self._due or self._comparisons or not self._arrays.is_idle or not self._system.is_idle:
            return False
        return not any(followed.awaits_scheduler or followed.next_refresh for followed in self._jobs.values())

    async def start(self) -> None:
        self._comparing = every(self._clock, 0, self._compare_due_jobs)
        await super().start()

    async def stop(self) -> None:
        self._comparing.cancel()
        self._arrays.stop()
        jobs, self._jobs = self._jobs, {}
        for followed in jobs.values():
            for work in (followed.submitting, followed.removing, followed.next_refresh):
                if work:
                    work.cancel()
        await super().stop()

    def reconfigure(self, backend: Backend, software: dict[str, str]) -> None:
        self._system.reconfigure(backend, software)

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        self._system.check(job, files_ready=files_ready)

    def was_given(self, job_id: str) -> bool:
        return job_id in self._jobs or job_id in self._arrays or self._record(job_id).exists()

    def submit(self, job_id: str, job: JobDescription) -> None:
        if job.array:
            self._arrays.submit(self._batch_job(job_id, job), job.array)
        elif job_id not in self._jobs and job_id not in self._ending:
            followed = self._add(job_id, job)
            followed.submitting = in_background(self._submit(followed))

    def follow(self, job_id: str, job: JobDescription) -> None:
        if job.array:
            self._arrays.follow(self._batch_job(job_id, job), job.array)
        elif job_id not in self._jobs and job_id not in self._ending:
            self._add(job_id, job)
            self._refresh_soon(job_id)

    def cancel(self, job_id: str, job: JobDescription) -> None:
        if job.array:
            self._arrays.cancel(self._batch_job(job_id, job), job.array)
            return
        if job_id in self._ending:
            return
        followed = self._jobs.get(job_id) or self._add(job_id, job)
        if followed.submitting:
            followed.submitting.cancel()
            followed.submitting = None
            # Without a record the job was never sent, so the scheduler, which may be down, need not be asked.
            if not followed.job.record.exists():
                self._end(followed, failed(CANCELLED))
                return
        self._start_removal(followed, CANCEL_REASON)

    def withdraw(self, job_id: str) -> bool:
        if self._record(job_id).exists():
            return False
        self._arrays.forget(job_id)
        if (followed := self._jobs.pop(job_id, None)) and followed.submitting:
            followed.submitting.cancel()
        return True

    async def control(self, job_id: str, action: Action) -> None:
        if self._record(job_id).exists():
            self._arrays.note_record(job_id)  # The news of it may still be on its way.
        job = self._jobs[job_id].job if job_id in self._jobs else self._arrays.get(job_id)
        if job is None and self._arrays.expects(job_id):
            raise JobError(
                Cause.WRONG_STATE, f"the task is not yet in {self._system.title}'s queue; {action} its array"
            )
        if job is None or not await self._act(job, action):
            raise JobError(Cause.WRONG_STATE, f"{self._system.title} cannot {action} the job in its present state")

    async def _act(self, job: BatchJob, action: Action) -> bool:
        """Ask the scheduler, and ask again for a moment if it refuses what the job's reported state allows.

        HTCondor writes a change to the job's log before its queue has it.
        """
        for _ in range(_ACT_ATTEMPTS):
            if await self._calls.call(partial(self._system.act, job, action)):
                return True
            reported = self._jobs[job.id].reported if job.id in self._jobs else None
            if not reported or reported.state is not _ACTS_ON.get(action):
                break
            await deferLater(self._clock, _ACT_PAUSE_SECONDS)
        return False

    def note_listed(self, jobs: Mapping[str, Rows]) -> None:
        self._system.note_rows(
            {job_id: rows for job_id, rows in jobs.items() if job_id in self._jobs or job_id in self._arrays}
        )
        self._compare_soon(jobs)

    async def explain(self, job_id: str, job: JobDescription) -> str:
        followed = self._jobs.get(job_id)
        if job_id in self._arrays or (followed and followed.submitting):
            return self._submitter.delay
        try:
            return await self._calls.call(partial(self._system.explain, self._batch_job(job_id, job)))
        except JobError as outage:
            return str(outage)

    def forget(self, job_id: str) -> None:
        self._arrays.forget(job_id)
        self._record(job_id).unlink(missing_ok=True)

    def _add(self, job_id: str, description: JobDescription) -> _Followed:
        job = self._batch_job(job_id, description)
        self._jobs[job_id] = _Followed(job, self._system.track(job))
        return self._jobs[job_id]

    def _batch_job(self, job_id: str, description: JobDescription) -> BatchJob:
        return BatchJob(job_id, description, self._record(job_id))

    def _record(self, job_id: str) -> Path:
        return self._records / f"{job_id}.log"

    def _is_followed(self, followed: _Followed) -> bool:
        return self._jobs.get(followed.job.id) is followed

    # Into the queue and out of it.

    async def _submit(self, followed: _Followed) -> None:
        try:
            followed.requirements = (await self._submitter.submit(followed.job)).requirements
        except JobError as error:
            self._end(followed, failed(error.fault))
        else:
            followed.submitting = None
            self._refresh_soon(followed.job.id)

    def _start_removal(self, followed: _Followed, reason: str) -> None:
        if followed.removing is None:
            followed.removing = in_background(self._remove(followed, reason))

    async def _remove(self, followed: _Followed, reason: str) -> None:
        await self._arrays.bar_task(followed.job)
        was_queued = await self._remover.remove(followed.job, reason)
        self._refresh(followed)
        if was_queued or not self._is_followed(followed):
            self._refresh_soon(followed.job.id)
        elif not followed.progress.copies and not followed.job.record.exists():
            self._end(followed, failed(CANCELLED))
        else:  # The job has ended, was lost, or never arrived.
            self._compare_soon([followed.job.id])

    def _end(self, followed: _Followed, status: Status) -> None:
        async def collect_and_report(outcome: Outcome) -> None:
            try:
                if not followed.removing:
                    await self._wait_for_home(followed.job.description)
                outcome = await deferToThread(self._system.collect_results, followed.job.description, outcome)
            finally:
                self._ending.discard(followed.job.id)
            self._report(followed.job.id, replace(status, outcome=outcome))

        if not self._is_followed(followed):
            return
        del self._jobs[followed.job.id]
        self._submitter.note_ended_job()
        self._system.note_ended(followed.job)
        if followed.progress.copies and status.outcome:
            self._ending.add(followed.job.id)
            in_background(collect_and_report(status.outcome))
        else:
            self._report(followed.job.id, status)

    # Following a job.

    def _on_news(self, job_id: str) -> None:
        self._arrays.note_record(job_id)
        self._refresh_soon(job_id)

    def _refresh_soon(self, job_id: str) -> None:
        def refresh(followed: _Followed) -> None:
            followed.next_refresh = None
            self._refresh(followed)

        followed = self._jobs.get(job_id)
        if not self._system.has_faster_source:
            self._compare_soon([job_id])
        elif followed and followed.next_refresh is None:
            delay = _REFRESH_DELAY * followed.job.description.count
            followed.next_refresh = self._clock.callLater(delay, refresh, followed)

    def _refresh(self, followed: _Followed) -> None:
        if self._is_followed(followed) and not followed.submitting:
            followed.progress.refresh()
            self._act_on_progress(followed)

    def _act_on_progress(self, followed: _Followed) -> None:
        if followed.progress.must_be_removed:
            self._start_removal(followed, "it is held and can never continue")
        elif status := followed.progress.status:
            status = replace(status, requirements=followed.requirements)
            if status.outcome:
                self._end(followed, status)
            elif status != followed.reported:
                followed.reported = status
                self._report(followed.job.id, status)

    # Comparing with the queue.

    async def reconcile(self) -> None:
        """Compare all the jobs that this manager follows with one listing of the queue."""
        await self._compare_with_queue([*self._jobs], with_arrays=True)

    def _compare_soon(self, job_ids: Iterable[str]) -> None:
        self._due.update(job_ids)
        self._became_due.fire()

    async def _compare_due_jobs(self) -> None:
        if not self._due:
            await self._became_due.wait()
            await deferLater(self._clock, 0)  # so that jobs which come together are looked at together
        due, self._due = self._due, set()
        if not await self._compare_with_queue(due, with_arrays=any(job_id in self._arrays for job_id in due)):
            self._due |= due
            await deferLater(self._clock, _RETRY_SECONDS)

    async def _compare_with_queue(self, job_ids: Collection[str], *, with_arrays: bool) -> bool:
        """Return whether the scheduler answered. A job that it does not list has ended."""
        self._comparisons += 1
        try:
            if with_arrays:
                for job_id in job_ids:
                    await self._arrays.await_work(job_id)
                await self._arrays.reconcile()
                job_ids = {*job_ids, *self._arrays.stranded_tasks()}
            submitted = [each for each in map(self._jobs.get, job_ids) if each and not each.awaits_scheduler]
            if submitted or self._calls.outage:
                await self._end_absent(await self._update_from_queue(submitted))
        except JobError:
            return False
        finally:
            self._comparisons -= 1
        return True

    async def _update_from_queue(self, submitted: list[_Followed]) -> list[_Followed]:
        """Return those of the jobs that are not in the queue."""
        # A job that has just been taken up has not read its record yet, which would look like a change.
        before = {followed.job.id: dict(followed.progress.copies) async for followed in self._refreshed(submitted)}
        queue = await self._calls.call(partial(self._system.list_queue, _by_id(submitted)))
        absent = []
        async for followed in self._refreshed(submitted):
            # The listing is out of date for a job that has changed meanwhile.
            if not self._is_followed(followed) or followed.progress.copies != before[followed.job.id]:
                continue
            if entries := queue.get(followed.job.id):
                followed.progress.update(entries, left_queue=False)
                self._act_on_progress(followed)
            else:
                absent.append(followed)
        return absent

    async def _refreshed(self, jobs: list[_Followed]) -> AsyncIterator[_Followed]:
        for number, followed in enumerate(jobs, 1):
            if number % _REFRESHES_AT_ONCE == 0:
                await deferLater(self._clock, 0)
            self._refresh(followed)
            yield followed

    async def _end_absent(self, absent: list[_Followed]) -> None:
        """End jobs as the history says. One of which it has no end is lost."""
        if not absent:
            return
        if not absent[0].removing:
            await self._wait_for_home(absent[0].job.description)
        history = await self._calls.call(partial(self._system.read_history, _by_id(absent)))
        for followed in absent:
            entries = history.get(followed.job.id, [])
            is_forgotten = not entries and await self._system_forgot(followed)
            if not self._is_followed(followed) or followed.submitting:
                continue
            if is_forgotten and not followed.removing:
                followed.progress = self._system.track(followed.job)
                followed.submitting = in_background(self._submit(followed))
                continue
            followed.progress.update(entries, left_queue=True)
            self._act_on_progress(followed)
            if followed.removing and not followed.progress.copies:
                self._end(followed, failed(CANCELLED))
            else:
                message = f"how the job ended cannot be known: {self._system.title} has no record of its end"
                outcome = followed.progress.with_usage(Outcome(fault=Fault(Cause.LOST, message)))
                self._end(followed, Status(State.FINISHING, outcome=outcome))

    async def _system_forgot(self, followed: _Followed) -> bool:
        return await self._calls.call(partial(self._system.was_forgotten, followed.job))


def _by_id(jobs: Iterable[_Followed]) -> dict[str, BatchJob]:
    return {followed.job.id: followed.job for followed in jobs}
