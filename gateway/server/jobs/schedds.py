"""Shares the jobs among a site's schedds, and keeps new ones away from a schedd that is down."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.config import Config, ConfigError
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.formats import wording
from infoprovider.monitor import PoolMonitor
from infoprovider.support.background import every
from infoprovider.support.reactor import Clock
from infoprovider.support.services import AsyncService
from jobmanagers.backends import manager_name
from jobmanagers.states import State

_CHECK_SECONDS = 0.5


class Schedds(AsyncService):
    def __init__(
        self, clock: Clock, config: Config, store: JobStore, lifecycle: Lifecycle, agents: Agents, monitor: PoolMonitor
    ) -> None:
        self._clock = clock
        self._config = config
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._monitor = monitor
        self._leaving: set[str] = set()  # the schedds that a reload is removing
        self._silent: set[str] = set()  # those whose jobs are stale for all accounts

    async def start(self) -> None:
        if self._config.condor.config:
            self._check_unused({job.schedd for job in self._store.live.values()} - set(self._config.condor.schedds))
        self._checking = every(self._clock, _CHECK_SECONDS, self._check)

    async def stop(self) -> None:
        self._checking.cancel()

    def choose(self, job: Job) -> str:
        """Return the job manager of the least loaded schedd that may take the job. One that answers comes first."""
        queue = self._config.queues.get(job.queue)
        named = queue.schedds if queue and queue.manager == job.backend else ()
        schedds = self._config.all_backends()[job.backend].open_instances(named, job.request.description)
        managers = [manager_name(job.backend, name) for name in schedds if name not in self._leaving]
        load = self._store.tally.load
        return min(managers, key=lambda each: (self._is_down(job, each), load[each]), default=job.backend)

    def answers(self) -> dict[str, bool]:
        """If the site has several schedds, return whether each one answers."""
        names, down = self._config.condor.address_files, self._agents.managers_down()
        return {name: manager_name("condor", name) not in down for name in names if len(names) > 1}

    @contextmanager
    def changing_to(self, new: Config) -> Iterator[None]:
        """Keep jobs off the schedds that `new` removes or replaces. Raises `ConfigError` if one has jobs."""
        leaving = {name for name, _ in self._config.condor.address_files.items() - new.condor.address_files.items()}
        self._check_unused({*leaving})
        self._leaving = leaving
        try:
            yield
        finally:
            self._leaving = set()

    def _check_unused(self, names: set[str | None]) -> None:
        for name in filter(None, names):
            if count := sum(job.schedd == name and job.is_with_manager for job in self._store.live.values()):
                raise ConfigError(
                    f"the schedd {name} still has {wording.count(count, 'job')}: keep condor.schedds.{name} as it was,"
                    " with draining = true, until it has none"
                )

    def _is_down(self, job: Job, manager: str) -> bool:
        return bool(self._agents.outage(job.account, manager))

    async def _check(self) -> None:
        """Pass on what the monitor's pings have found, and recall the jobs that wait for a schedd that is down."""
        silent = self._monitor.schedds_down() if len(self._config.condor.address_files) > 1 else set()
        for name in silent ^ self._silent:
            problem = f"HTCondor's schedd {name} does not answer" if name in silent else ""
            self._agents.note_outage(manager_name("condor", name), problem)
        self._silent = silent
        if all(self.answers().values()):
            return
        for job in [job for job in self._store.live.values() if job.state is State.SUBMITTING]:
            is_stuck = self._is_down(job, job.manager) and not (job.recalled or job.fault)
            if is_stuck and not self._is_down(job, self.choose(job)):
                self._lifecycle.recall(self._store.live[job.id])
