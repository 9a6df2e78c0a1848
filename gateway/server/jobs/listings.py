"""Lists a scheduler's queue once for all accounts, and gives each agent the rows of its own jobs."""

from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from gateway.config import Config
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.errors import PoolError
from infoprovider.support.background import every
from infoprovider.support.reactor import Clock
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Signal
from jobmanagers.states import WITH_MANAGER

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 30
_PAUSE_PER_QUIET_SECOND = 0.05
_PAUSE_PER_LISTING_SECOND = 10  # so that the scheduler spends at most a tenth of its time on the gateway


class QueuePoller(AsyncService):
    """Polls one back end while it has jobs: often after a change, and less often as they stay the same."""

    def __init__(
        self, clock: Clock, config: Config, manager: str, store: JobStore, lifecycle: Lifecycle, agents: Agents
    ) -> None:
        self._clock = clock
        self._config = config
        self._manager = manager
        self._store = store
        self._agents = agents
        self._accounts: dict[str, str] = {}  # of each job that the scheduler has
        self._changed_at = 0.0
        self._has_jobs = Signal()
        lifecycle.subscribe(lambda _, job: self._note(job))

    async def start(self) -> None:
        for job in self._store.live.values():
            self._note(job)
        self._polling = every(self._clock, _SHORTEST_PAUSE, self._poll)

    async def stop(self) -> None:
        self._polling.cancel()

    def _note(self, job: Job) -> None:
        if job.manager != self._manager:
            return
        self._changed_at = self._clock.seconds()
        if job.state in WITH_MANAGER and job.is_with_manager:
            self._accounts[job.id] = job.account
            self._has_jobs.fire()
        else:
            self._accounts.pop(job.id, None)

    async def _poll(self) -> None:
        if not self._accounts:
            self._agents.update_listings(self._manager, {})
            await self._has_jobs.wait()
            return
        backend, started_at = self._config.backends()[self._manager], self._clock.seconds()
        try:
            listings = await deferToThread(backend.list_jobs, set(self._accounts.values()))
        except PoolError as error:
            self._agents.note_outage(self._manager, f"the {self._manager} scheduler does not answer: {error}")
            await deferLater(self._clock, backend.poll_seconds or 0)
            return
        self._agents.update_listings(self._manager, listings)
        await self._pause(self._clock.seconds() - started_at, backend.poll_seconds or 0)

    async def _pause(self, listing_seconds: float, poll_seconds: float) -> None:
        listed_at, least = self._clock.seconds(), min(_PAUSE_PER_LISTING_SECOND * listing_seconds, _LONGEST_PAUSE)
        while True:
            now = self._clock.seconds()
            pause = max(least, min(_PAUSE_PER_QUIET_SECOND * (now - self._changed_at), poll_seconds))
            if now + _SHORTEST_PAUSE >= listed_at + pause:
                return
            await deferLater(self._clock, _SHORTEST_PAUSE)
