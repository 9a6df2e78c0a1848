"""What owners can do with their jobs through either front end: find, wait, cancel, hold, renew and explain."""

from collections.abc import Callable, Collection
from contextlib import suppress

from gateway.agent.messages import Control, Explain, MeasureStreams, Renew
from gateway.server.audit import audit
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import CredentialUse, Job, wrong_state
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.recovery import Recovery
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.watchers import Watchers
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import with_timeout
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Action, Holder
from jobmanagers.states import BATCH, WITH_MANAGER, State

_WAIT_SECONDS = 10  # how long an action waits for its job to change
_EXPLAIN_SECONDS = 5
_UNSUBMITTED = (State.ACCEPTED, State.PREPARING, State.READY)


class JobControl:
    """The actions that must wait for a job or ask its agent. The others are plain calls to `Lifecycle`."""

    def __init__(self, clock: Clock, store: JobStore, lifecycle: Lifecycle, agents: Agents, recovery: Recovery) -> None:
        self._clock = clock
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._recovery = recovery
        self._watchers = Watchers(clock)
        lifecycle.subscribe(self._watchers.changed)

    async def find(self, job_id: str, owner: str) -> Job:
        """Return the owner's job. Raises `JobError` if it is unknown, is someone else's, or falls under a ban."""
        job = owned(job_id, await self._store.get(job_id), owner)
        # The owner of a job with a banned FQAN may come back in another role.
        if self._lifecycle.is_evidence(job):
            raise JobError(Cause.NOT_AUTHORISED, f"the job {job_id} falls under a ban, and the site keeps it as it is")
        return job

    def note_credential(self, job: Job, use: CredentialUse) -> Job:
        """Record for the job's trace who is about to change it. Like `Lifecycle`, this needs the latest record."""
        noted = job.with_credential(use)
        if noted is not job:
            self._store.put(noted)
            if noted.has_ended:
                self._store.put_usage(noted)
        return noted

    async def wait(self, job: Job, is_over: Callable[[Job], bool], seconds: float) -> Job:
        """Return the job's record once `is_over` is true of it, or when the time is up."""
        end = self._clock.seconds() + seconds
        while not is_over(job) and (left := end - self._clock.seconds()) > 0:
            await self._watchers.until([job.id], lambda _: True, left)
            job = owned(job.id, await self._store.get(job.id), job.owner)
        return job

    async def await_ends(self, owner: str, job_ids: Collection[str], seconds: float, *, any_one: bool) -> None:
        """Wait until all of the jobs have ended, or any one of them. An unknown job counts as ended."""
        live, named = self._store.live, set(job_ids)
        pending = {id for id in named if (job := live.get(id)) and job.owner == owner and not job.has_ended}

        def is_enough(job: Job) -> bool:
            if job.has_ended:
                pending.discard(job.id)
            return job.has_ended and (any_one or not pending)

        if pending and not (any_one and pending != named):
            await self._watchers.until(list(pending), is_enough, seconds)

    async def cancel(self, job: Job, fault: Fault = CANCELLED, *, wait: bool = True) -> Job:
        """Cancel the job, and wait a few seconds for its end. This does nothing to a job that has ended."""
        if job.has_ended:
            return job
        audit("job.cancelled", job=job.id, identity=job.owner, reason=fault.message)
        job = self._lifecycle.cancel(job, fault)
        return await self.wait(job, lambda latest: latest.has_ended, _WAIT_SECONDS) if wait else job

    async def control(self, job: Job, action: Action) -> Job:
        """Hold, release, suspend or resume the job. Raises `JobError` if its state does not allow that."""
        holding = action in (Action.HOLD, Action.RELEASE)
        if job.state is State.SUBMITTING:
            job = await self.wait(job, lambda latest: latest.state is not State.SUBMITTING, _WAIT_SECONDS)
        if holding and job.status.held_by is Holder.ADMIN and not job.on_hold:
            raise JobError(
                Cause.WRONG_STATE, f"the site's admin holds the job, and must release it. {job.status.reason}"
            )
        if job.state in BATCH:
            await self._recovery.finished(job.account)
            await self._agents.call(job.account, Control(job.id, job.manager, action))
        elif not (holding and job.state in _UNSUBMITTED):
            raise wrong_state(job, f"take a {action}")
        job = await self.find(job.id, job.owner)
        return self._lifecycle.hold(job, on_hold=action is Action.HOLD) if holding else job

    async def renew(self, job_id: str, owner: str, proxy: str, delegation: str | None = None) -> Job:
        """Replace the job's proxy, in its record and in its spool."""
        job = await self.find(job_id, owner)
        self._lifecycle.renew(job, proxy, delegation or job.delegation)
        # Any message that still has the old proxy is sent before this returns, and so before the new proxy.
        await self._store.saved()
        # A job that has ended is given its proxy if it is restarted.
        if not (job := await self.find(job_id, owner)).has_ended:
            await self._agents.call(job.account, Renew(job.request.description.spool, proxy))
        return await self.find(job_id, owner)

    async def stream_sizes(self, job: Job) -> tuple[int, int]:
        """Return how many bytes the job has written to stdout and to stderr."""
        description = job.request.description
        sizes = MeasureStreams(description.stdout, description.stderr)
        return await self._agents.ask(job.account, sizes, tuple[int, int])

    def staleness(self, job: Job) -> str:
        """Return why the job's state may be out of date, or "" if it is current."""
        return self._agents.outage(job.account, job.manager) if job.state in WITH_MANAGER else ""

    async def why(self, job: Job) -> str:
        """Explain the job's state in a sentence."""
        if job.fault:
            return job.fault.message
        if stale := self.staleness(job):
            return stale
        if job.on_hold and not job.has_ended:
            return "its owner has put it on hold"
        if job.state in (State.SUBMITTING, State.QUEUED):
            with suppress(JobError):
                question = Explain(job.id, job.manager, job.request.description)
                reason = await with_timeout(self._clock, _EXPLAIN_SECONDS, self._agents.ask(job.account, question, str))
                if reason is None:
                    return f"it is {job.state}; the agent of {job.account}, or the batch system, is slow to say more"
                if reason:
                    earlier = job.status.reason if job.state is State.QUEUED else ""
                    return f"{earlier}; {reason}" if earlier else reason
        return {
            State.ACCEPTED: f"it waits for {min(job.awaited, default='its commit').rpartition('/')[2]}",
            State.PREPARING: "its input files are being fetched",
            State.READY: f"it waits for its turn: {self._lifecycle.caps.obstacle(job) or 'earlier jobs go first'}",
            State.SUBMITTING: "it is being started",
            State.QUEUED: "it is in the batch system's queue",
            State.RUNNING: f"it is running on {job.status.host or 'the pool'}",
            State.HELD: job.status.reason,
            State.SUSPENDED: "it is suspended",
            State.FINISHING: "its output is being delivered",
        }.get(job.state, f"it ended with exit code {job.outcome.exit_code}")


def owned(job_id: str, job: Job | None, owner: str) -> Job:
    """Return the job if it is this owner's. Someone else's job gets the same error as an unknown one."""
    if job is None or job.owner != owner or job.unwanted:
        raise JobError(Cause.UNKNOWN_JOB, f"you have no job {job_id} here")
    return job
