"""Times jobs out, and clears away those that have ended. One indexed query a second finds the jobs that are due."""

import time
from dataclasses import replace

from gateway.agent.messages import Release
from gateway.config import Config
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import every, in_background
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import JobError

_AT_ONCE = 500
_RETRY_SECONDS = 60


class Deadlines:
    def __init__(self, reactor: Reactor, config: Config, store: JobStore, lifecycle: Lifecycle, agents: Agents) -> None:
        self._reactor = reactor
        self._config = config
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._releasing: set[str] = set()

    def start(self) -> None:
        self._lifecycle.subscribe(lambda _, job: self._release_if_due(job))
        every(self._reactor, 1, self._sweep)

    async def _sweep(self) -> None:
        for job in await self._store.due(time.time(), _AT_ONCE, but_for=self._releasing):
            if not job.has_ended:
                self._lifecycle.time_out(job)
            elif job.released:
                self._store.delete(job.id)
            else:
                self._release_if_due(job)

    def _release_if_due(self, job: Job) -> None:
        due = job.deadline is not None and job.deadline <= time.time()
        if due and job.has_ended and not job.released and job.id not in self._releasing:
            self._releasing.add(job.id)
            in_background(self._release(job))

    async def _release(self, job: Job) -> None:
        forget_at = (job.ended_at or 0) + self._config.gateway.retention_seconds
        try:
            await self._agents.call(job.account, Release(job.id, job.manager, job.request))
            released, deadline = True, forget_at
        except JobError:
            # The account may be gone for good, and the record must not stay for ever on that account.
            now = time.time()
            released, deadline = now > forget_at, now + _RETRY_SECONDS
        latest = await self._store.get(job.id)
        self._releasing.remove(job.id)
        if latest and latest.unwanted and released:
            self._store.delete(job.id)
        elif latest and latest.has_ended:
            proxy = None if released else latest.proxy
            self._store.put(replace(latest, released=released, deadline=deadline, proxy=proxy))
