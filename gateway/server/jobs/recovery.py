"""Gives a new agent all of its account's unfinished jobs, after a restart of the server or of that agent."""

from collections import defaultdict
from contextlib import suppress

from gateway.agent.messages import Ping
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.database import Database
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import in_background
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Lock
from jobmanagers.faults import JobError

_AT_ONCE = 100


class Recovery(AsyncService):
    """Sends the jobs in batches, so that the agent can answer other questions in between."""

    def __init__(self, database: Database, store: JobStore, lifecycle: Lifecycle, agents: Agents) -> None:
        self._database = database
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._locks: defaultdict[str, Lock] = defaultdict(Lock)

    async def start(self) -> None:
        """Resume the stored jobs."""
        for account in {job.account for job in self._store.live.values()}:
            self.resume(account)
        self._lifecycle.start_waiting_jobs()

    def resume(self, account: str) -> None:
        """Start sending the account's jobs to its agent."""
        in_background(self._resume(account))

    async def finished(self, account: str) -> None:
        """Wait until the account's agent has all its jobs."""
        await self._locks[account].run(lambda: None)

    async def _resume(self, account: str) -> None:
        async with self._locks[account]:
            live = self._store.live
            job_ids = [job.id for job in live.values() if job.account == account and job.needs_agent]
            for start in range(0, len(job_ids), _AT_ONCE):
                for job in filter(None, map(live.get, job_ids[start : start + _AT_ONCE])):
                    self._lifecycle.resend(job)
                await self._database.settled()
                with suppress(JobError):
                    await self._agents.call(account, Ping())
                if self._agents.is_down(account):
                    return  # This starts over with the next agent.
