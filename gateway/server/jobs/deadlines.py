"""Acts on jobs whose deadline has come. One indexed query a second finds them."""

import time

from twisted.logger import Logger

from gateway.agent.messages import DeleteFiles
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.dependencies import Dependencies
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.stuck import StuckJobs
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic
from jobmanagers.faults import JobError

_AT_ONCE = 500
log = Logger()


class Deadlines(Periodic):
    """Times out an unfinished job. Deletes an ended job's files, and at its next deadline its record."""

    def __init__(
        self,
        clock: Clock,
        store: JobStore,
        lifecycle: Lifecycle,
        agents: Agents,
        dependencies: Dependencies,
        stuck_jobs: StuckJobs,
    ) -> None:
        super().__init__(clock, 1, self._sweep)
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._dependencies = dependencies
        self._stuck_jobs = stuck_jobs
        self._deleting: set[str] = set()
        lifecycle.subscribe(lambda _, job: self._delete_files_if_due(job))

    async def _sweep(self) -> None:
        for of_tasks in (False, True):
            for job in await self._store.due(time.time(), _AT_ONCE, self._deleting, of_tasks=of_tasks):
                with log.failuresHandled("The deadline of the job {job} cannot be met", job=job.id):
                    self._act_on(job)

    def _act_on(self, job: Job) -> None:
        if not job.has_ended:
            self._lifecycle.time_out(job)
        elif self._must_keep(job):
            self._stuck_jobs.note_deletion(job, "")
            self._lifecycle.put_off_deletion(job)
        elif job.released:
            self._lifecycle.forget(job)
        else:
            self._delete_files_if_due(job)

    def _must_keep(self, job: Job) -> bool:
        return self._lifecycle.is_evidence(job) or self._dependencies.is_needed(job)

    def _delete_files_if_due(self, job: Job) -> None:
        is_due = job.deadline is not None and job.deadline <= time.time() and not self._must_keep(job)
        if self.running and is_due and job.has_ended and not job.released and job.id not in self._deleting:
            self._deleting.add(job.id)
            in_background(self._delete_files(job))

    async def _delete_files(self, job: Job) -> None:
        try:
            await self._agents.call(job.account, DeleteFiles(job.id, job.manager, job.request))
            failure = ""
        except JobError as error:
            failure = str(error)
        latest = await self._store.get(job.id) if self.running else None
        self._deleting.remove(job.id)
        if latest and latest.has_ended:
            self._lifecycle.note_deleted_files(latest, succeeded=not failure)
            latest = await self._store.get(job.id)
        is_tried_again = latest and latest.has_ended and not latest.released
        self._stuck_jobs.note_deletion(job, failure if is_tried_again else "")
