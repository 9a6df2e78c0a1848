"""The job manager for a batch system that has no faster source than its queue."""

from collections.abc import Iterable

from twisted.internet.task import deferLater

from infoprovider.support.background import every
from infoprovider.support.waits import Signal
from jobmanagers.backend import ManagerContext
from jobmanagers.batch.manager import BatchManager
from jobmanagers.batch.system import BatchSystem


class PollingManager(BatchManager):
    """Looks at a job when its rows in the site's listing change.

    Every `poll_seconds` it also looks at the jobs that the listing lacks, as when the scheduler hides them from the
    gateway's own account.
    """

    def __init__(self, context: ManagerContext, system: BatchSystem, poll_seconds: float) -> None:
        super().__init__(context, system, poll_seconds)
        self._site_listing = context.site_listing
        self._poll_seconds = poll_seconds
        self._due: set[str] = set()
        self._became_due = Signal()

    async def start(self) -> None:
        await super().start()
        self._looking = every(self._clock, 0, self._look_at_due_jobs)

    async def stop(self) -> None:
        self._looking.cancel()
        await super().stop()

    def note_listed(self, job_ids: Iterable[str]) -> None:
        self._due.update(job_ids)
        self._became_due.fire()

    async def reconcile(self) -> None:
        unlisted = self._jobs.keys() - (self._site_listing() or {}).keys()
        if unlisted or self._calls.outage:
            self.note_listed(unlisted)

    def _refresh_soon(self, job_id: str) -> None:
        self.note_listed([job_id])

    async def _look_at_due_jobs(self) -> None:
        if not self._due:
            await self._became_due.wait()
            await deferLater(self._clock, 0)  # so that jobs which come together are looked at together
        due, self._due = self._due, set()
        if not await self._compare_with_queue(self._jobs[job_id] for job_id in due if job_id in self._jobs):
            self._due |= due
            await deferLater(self._clock, self._poll_seconds)
