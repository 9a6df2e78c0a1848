"""Lists one scheduler's queue while it has jobs, and picks out those that differ from the store."""

from collections import deque
from collections.abc import Callable

from twisted.internet.task import deferLater

from gateway.server.jobs.job import Job
from infoprovider.errors import PoolError
from infoprovider.support.background import every
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Signal, with_timeout
from jobmanagers.listing import ListedJob, Listing, QueueLister, Rows
from jobmanagers.states import State

_PAUSE_PER_QUIET_SECOND = 0.05
_MAX_PAUSE = 600
_RETRY_SECONDS = 1
_ABSENT = ListedJob(State.FINISHING, [])


class Poller:
    """Polls often after a change, and less often as the jobs stay the same."""

    def __init__(
        self,
        clock: Clock,
        lister: QueueLister,
        wake: Callable[[list[tuple[Job, Rows]]], None],
        report_outage: Callable[[str], None],
    ) -> None:
        self.lister = lister
        self._clock = clock
        self._wake = wake
        self._report_outage = report_outage
        self._jobs: dict[str, Job] = {}
        self._woken: dict[str, tuple[State, float]] = {}  # the listed state for which each was last woken, and when
        self._durations: deque[float] = deque([0], maxlen=3)  # of the last listings; one slow one means nothing
        self._changed_at = clock.seconds()
        self._changed = Signal()
        self._is_hurried = self._has_listed = False
        self._polling = every(clock, 0, self._poll)

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    async def stop(self) -> None:
        self._polling.cancel()
        await self.lister.stop()

    def note(self, job: Job) -> None:
        """Take a job's new record."""
        if job.is_in_scheduler:
            self._jobs[job.id] = job
        else:
            self._jobs.pop(job.id, None)
        self._changed_at = self._clock.seconds()
        self._changed.fire()

    def hurry(self) -> None:
        """Poll now, because other news has been lost."""
        self._is_hurried, self._has_listed = True, False
        self._changed.fire()

    async def _poll(self) -> None:
        if not self._jobs:
            self._report_outage("")
            await self._changed.wait()
            return
        jobs, started_at, self._is_hurried = dict(self._jobs), self._clock.seconds(), False
        try:
            listing = await self.lister.list_jobs({job.account for job in jobs.values()})
        except PoolError as error:
            self._report_outage(str(error))
            await deferLater(self._clock, _RETRY_SECONDS)
            return
        self._report_outage("")
        self._wake(self._differing(jobs, listing))
        self._has_listed = True
        listed_at = self._clock.seconds()
        self._durations.append(listed_at - started_at)
        while not self._is_hurried and (left := listed_at + self._pause() - self._clock.seconds()) > 0:
            await with_timeout(self._clock, left, self._changed.wait())
            await deferLater(self._clock, min(left, self.lister.shortest_pause / 4, _RETRY_SECONDS))

    def _pause(self) -> float:
        lister, quiet_seconds = self.lister, self._clock.seconds() - self._changed_at
        pause = min(max(_PAUSE_PER_QUIET_SECOND * quiet_seconds, lister.shortest_pause), lister.longest_pause)
        return max(pause, min(lister.pause_per_second * min(self._durations), _MAX_PAUSE))

    def _differing(self, jobs: dict[str, Job], listing: Listing) -> list[tuple[Job, Rows]]:
        differing, earlier, self._woken, now = [], self._woken, {}, self._clock.seconds()
        for job_id, job in jobs.items():
            state, rows = listing.get((job.account, job_id, job.request.description.run_id), _ABSENT)
            # An array's state is not its scheduler's. But its tasks may have come and gone while nobody watched.
            agrees = state is job.state
            if job.tasks:
                agrees = self._has_listed and state is not State.FINISHING
            # The listing is out of date for a job that has changed meanwhile.
            if agrees or state is None or self._jobs.get(job_id) is not job:
                continue
            woken_for, woken_at = earlier.get(job_id, (None, 0))
            if woken_for is not state or now >= woken_at + self.lister.longest_pause:
                differing.append((job, rows))
                woken_at = now
            self._woken[job_id] = state, woken_at
        return differing
