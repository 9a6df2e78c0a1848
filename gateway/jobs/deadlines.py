"""What happens when a job has waited as long as its state allows. One indexed query a second finds such jobs."""

from typing import Any

from gateway.agent.messages import Release
from gateway.config import Config
from gateway.jobs.agents import Agents
from gateway.jobs.job import Job
from gateway.jobs.lifecycle import Lifecycle
from gateway.jobs.store import JobStore
from infoprovider.background import every, in_background
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import Status
from jobmanagers.states import State

_AT_ONCE = 500
_RETRY_SECONDS = 60


class Deadlines:
    def __init__(self, reactor: Any, config: Config, store: JobStore, lifecycle: Lifecycle, agents: Agents) -> None:
        self._reactor = reactor
        self._config = config
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._releasing: set[str] = set()
        lifecycle.subscribe(self._release_if_due)
        every(reactor, 1, self._sweep)

    async def _sweep(self) -> None:
        # A job's files may go only once its end is on the disk. This also saves whatever was in no hurry.
        if not await self._store.saved():
            return
        for job in await self._store.due(self._reactor.seconds(), _AT_ONCE + len(self._releasing)):
            if job.state is State.ACCEPTED:
                missed = f"{min(job.awaited)} was not uploaded" if job.awaited else "the job was not committed"
                self._lifecycle.cancel(job, Fault(Cause.NEVER_STARTED, f"{missed} in time"))
            elif job.state is State.SUBMITTING:
                slow = Status(State.SUBMITTING, reason="its job manager is slow to take it")
                self._lifecycle.amend(job, status=slow, deadline=None)
            elif job.state is State.HELD:
                message = f"the job was not released within {self._config.condor.held_seconds:g} s. {job.status.reason}"
                self._lifecycle.amend(job, fault=job.fault or Fault(Cause.SCHEDULER, message), deadline=None)
            elif job.state is State.FINISHING:
                self._lifecycle.commit(job)
            elif job.released:
                self._store.delete(job.id)
            else:
                self._release_if_due(job, job)

    def _release_if_due(self, _old: Job, job: Job) -> None:
        due = job.deadline is not None and job.deadline <= self._reactor.seconds()
        if due and job.has_ended and not job.released and job.id not in self._releasing:
            self._releasing.add(job.id)
            in_background(self._release(job))

    async def _release(self, job: Job) -> None:
        forget_at = (job.ended_at or 0) + self._config.gateway.retention_seconds
        try:
            await self._agents.ask(job.account, Release(job.id, job.manager, job.request), type(None))
            changes: dict[str, Any] = {"released": True, "proxy": None, "deadline": forget_at}
        except JobError:
            # The account may be gone for good, and the record must not stay for ever on that account.
            now = self._reactor.seconds()
            changes = {"released": now > forget_at, "deadline": now + _RETRY_SECONDS}
        latest = await self._store.get(job.id)
        self._releasing.remove(job.id)
        if latest and latest.unwanted and changes["released"]:
            self._store.delete(job.id)
        elif latest and latest.has_ended:
            self._lifecycle.tick_off(latest, **changes)
