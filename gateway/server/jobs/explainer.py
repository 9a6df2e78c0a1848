"""Says why a job is in its state, and whether that state may be out of date."""

from contextlib import suppress

from gateway.agent.messages import Explain
from gateway.model.documents import TaskState
from gateway.server.jobs import task_codes, tasks
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.caps import Caps
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import with_timeout
from jobmanagers.faults import JobError
from jobmanagers.states import BATCH, WITH_MANAGER, State

_EXPLAIN_SECONDS = 5


class Explainer:
    def __init__(self, clock: Clock, store: JobStore, caps: Caps, agents: Agents) -> None:
        self._clock = clock
        self._store = store
        self._caps = caps
        self._agents = agents

    def staleness(self, job: Job) -> str:
        """Return why the job's state may be out of date, or "" if it is current."""
        if not job.has_ended and (trouble := self._agents.troubles.get(job.account)):
            return trouble
        return self._agents.outage(job.account, job.manager) if job.state in WITH_MANAGER else ""

    async def why(self, job: Job) -> str:
        """Explain the job's state in a sentence."""
        if job.fault:
            return job.fault.message
        if stale := self.staleness(job):
            return stale
        if job.on_hold and not job.has_ended:
            return "its owner has put it on hold"
        if job.waits_for and not job.awaited:
            return f"it waits for the job {job.waits_for[0]} to succeed"
        if job.tasks and (job.state in BATCH or job.has_ended):
            return await self._why_array(job)
        array = self._store.live.get(job.array_id or "")
        if array and job.id not in self._store.live and not job.has_ended:
            if array.on_hold or array.state not in BATCH:
                return await self.why(array)
            return f"it waits for its turn in the array. {await self._why_array(array)}"
        if job.state in (State.SUBMITTING, State.QUEUED) and (reason := await self._explanation(job)):
            earlier = job.status.reason if job.state is State.QUEUED else ""
            return f"{earlier}; {reason}" if earlier else reason
        return {
            State.ACCEPTED: f"it waits for {min(job.awaited, default='its commit').rpartition('/')[2]}",
            State.PREPARING: "its input files are being fetched",
            State.READY: f"it waits for its turn: {self._caps.obstacle(job) or 'earlier jobs go first'}",
            State.SUBMITTING: "it is being started",
            State.QUEUED: "it is in the batch system's queue",
            State.RUNNING: f"it is running on {job.status.host or 'the pool'}",
            State.HELD: job.status.reason,
            State.SUSPENDED: "it is suspended",
            State.FINISHING: "its output is being delivered",
        }.get(job.state, f"it ended with exit code {job.outcome.exit_code}")

    async def _why_array(self, array: Job) -> str:
        """Say how far the tasks have got and, if none is running, why the next one waits."""
        counts = tasks.counts(array)
        text = "its tasks: " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        throttle = tasks.array_of(array).throttle
        if throttle and counts[TaskState.WAITING] and counts[TaskState.RUNNING] >= throttle:
            return f"{text}; at most {throttle} may run at once"
        waiting = task_codes.HELD + task_codes.WAITING + task_codes.IN_BATCH
        position = next(task_codes.positions(array.tasks, waiting), None)
        if position is None or counts[TaskState.RUNNING]:
            return text
        task = tasks.task_at(array, position)
        if task.id in self._store.live:
            return f"{text}; the next one: {await self.why(self._store.live[task.id])}"
        reason = await self._explanation(task)
        return f"{text}; the next one: {reason}" if reason else text

    async def _explanation(self, job: Job) -> str:
        """Ask the job's manager why the job waits. Return "" if it has nothing to say."""
        with suppress(JobError):
            question = Explain(job.id, job.manager, job.request.description)
            reason = await with_timeout(self._clock, _EXPLAIN_SECONDS, self._agents.ask(job.account, question, str))
            if reason is None:
                return f"it is {job.state}; the agent of {job.account}, or the batch system, is slow to say more"
            return reason
        return ""
