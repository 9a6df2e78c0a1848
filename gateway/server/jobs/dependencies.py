"""Lets a job go on when the jobs that it waits for have succeeded, and cancels it if one of them does not."""

from collections import defaultdict

from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import in_background
from infoprovider.support.services import AsyncService
from jobmanagers.arrays import array_id_of
from jobmanagers.faults import Cause, Fault


class Dependencies(AsyncService):
    def __init__(self, store: JobStore, lifecycle: Lifecycle) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._needs: dict[str, set[str]] = {}  # for each later job, the earlier ones that it still needs
        self._needed_by: defaultdict[str, set[str]] = defaultdict(set)  # the other way round

    async def start(self) -> None:
        self._lifecycle.subscribe(lambda _, job: self._on_change(job))
        for job in self._store.live.values():
            self._on_change(job)

    def is_needed(self, job: Job) -> bool:
        """Tell whether a later job has yet to learn of this job's end, or to copy its files."""
        return job.id in self._needed_by or job.array_id in self._needed_by

    def _on_change(self, job: Job) -> None:
        before, now = self._needs.pop(job.id, set()), _needs(job)
        if now:
            self._needs[job.id] = now
        for earlier_id in now - before:
            self._needed_by[earlier_id].add(job.id)
        for earlier_id in before - now:
            self._needed_by[earlier_id].remove(job.id)
            if not self._needed_by[earlier_id]:
                del self._needed_by[earlier_id]
        if now - before:
            in_background(self._check(job.id))
        if job.has_ended:
            for later_id in list(self._needed_by.get(job.id, ())):
                in_background(self._check(later_id))

    async def _check(self, job_id: str) -> None:
        if not (job := self._store.live.get(job_id)):
            return
        ended = [earlier_id for earlier_id in job.waits_for if not self._store.is_unfinished(earlier_id, job.owner)]
        found = await self._store.get_many(ended)
        job = self._store.live.get(job_id)
        if not (self.running and job and job.waits_for and ended) or job.has_ended:
            return
        for earlier_id in ended:
            if problem := why_not_succeeded(earlier_id, found.get(earlier_id)):
                self._lifecycle.cancel(job, Fault(Cause.CANCELLED, f"the job was cancelled, because {problem}"))
                return
        self._lifecycle.note_succeeded(job, {earlier.id for earlier in found.values() if earlier.has_succeeded})


def why_not_succeeded(job_id: str, job: Job | None) -> str:
    """Say how an earlier job has gone wrong, or return "" if it has succeeded or still may."""
    if job is None:
        return f"the job {job_id}, which it comes after, is gone"
    if job.has_succeeded or not job.has_ended:
        return ""
    how = f"exited with code {job.outcome.exit_code}" if job.fault is None else job.state.value
    return f"the job {job_id}, which it comes after, {'was cancelled' if how == 'cancelled' else how}"


def _needs(job: Job) -> set[str]:
    """Return the earlier jobs that the job still needs. A task may end, or be deleted, together with its array."""
    earlier_ids = {*job.waits_for, *(files.job_id for files in job.request.staging.earlier)}
    if job.has_ended or not earlier_ids:
        return set()
    return earlier_ids | {array_id_of(earlier_id) for earlier_id in earlier_ids}
