"""What owners can do with their jobs through either front end: find, wait, cancel, hold and renew."""

from collections.abc import Callable, Collection
from contextlib import suppress

from gateway.agent.messages import Control, MeasureStreams, Renew
from gateway.model.request import is_proxy
from gateway.server.audit import audit
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.explainer import Explainer
from gateway.server.jobs.job import CredentialUse, Job, wrong_state
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.watchers import Watchers, tasks_of
from infoprovider.support.reactor import Clock
from jobmanagers.arrays import array_id_of
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Action, Holder
from jobmanagers.states import BATCH, State

_WAIT_SECONDS = 10  # how long an action waits for its job to change
_UNSUBMITTED = (State.ACCEPTED, State.PREPARING, State.READY)


class JobControl:
    """The actions that must wait for a job or ask its agent. The others are plain calls to `Lifecycle`."""

    def __init__(self, clock: Clock, store: JobStore, lifecycle: Lifecycle, agents: Agents) -> None:
        self._clock = clock
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._watchers = Watchers(clock)
        self.explainer = Explainer(clock, store, lifecycle.caps, agents)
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
        # A task that has no record yet gets one with its first change.
        if noted is not job and (job.has_ended or job.id in self._store.live):
            self._store.put(noted)
            if noted.has_ended:
                self._store.put_usage(noted)
        return noted

    async def wait(self, job: Job, is_over: Callable[[Job], bool], seconds: float) -> Job:
        """Return the job's record once `is_over` is true of it, or when the time is up."""
        end = self._clock.seconds() + seconds
        while not is_over(job) and (left := end - self._clock.seconds()) > 0:
            # A task with no record changes together with its array.
            watched = {job.id, tasks_of(job.id) if job.tasks else job.array_id or job.id}
            await self._watchers.until(watched, lambda _: True, left)
            job = owned(job.id, await self._store.get(job.id), job.owner)
        return job

    async def await_ends(self, owner: str, job_ids: Collection[str], seconds: float, *, any_one: bool) -> None:
        """Wait until all of the jobs have ended, or any one of them. An unknown job counts as ended."""
        named = set(job_ids)
        pending = {id for id in named if self._store.is_unfinished(id, owner)}

        def is_enough(job: Job) -> bool:
            before = len(pending)
            changed = [job.id, *(id for id in pending if id.startswith(job.id))] if job.tasks else [job.id]
            pending.difference_update([id for id in changed if not self._store.is_unfinished(id, owner)])
            return len(pending) < before and (any_one or not pending)

        if pending and not (any_one and pending != named):
            await self._watchers.until(pending | {array_id_of(id) for id in pending}, is_enough, seconds)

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
        if job.request.description.came_with_array and not job.has_ended:
            array = await self.find(job.array_id or "", job.owner)
            await self.wait(array, lambda latest: latest.state is not State.SUBMITTING, _WAIT_SECONDS)
            job = await self.find(job.id, job.owner)
        if job.state is State.SUBMITTING:
            job = await self.wait(job, lambda latest: latest.state is not State.SUBMITTING, _WAIT_SECONDS)
        if holding and job.status.held_by is Holder.ADMIN and not job.on_hold:
            raise JobError(
                Cause.WRONG_STATE, f"the site's admin holds the job, and must release it. {job.status.reason}"
            )
        if job.state in BATCH and job.is_with_manager:
            self._lifecycle.attend(job)
            await self._store.saved()
            await self._agents.call(job.account, Control(job.id, job.manager, action))
        elif not ((holding and job.state in _UNSUBMITTED) or (job.tasks and job.state in BATCH)):
            raise wrong_state(job, f"take a {action}")
        job = await self.find(job.id, job.owner)
        if holding:
            job = self._lifecycle.hold(job, on_hold=action is Action.HOLD)
        return await self._control_tasks(job, action) if job.tasks else job

    async def _control_tasks(self, array: Job, action: Action) -> Job:
        """Apply an action to those of an array's tasks that are jobs of their own, and can take it."""
        for task_id in sorted(self._store.live_tasks.get(array.id, ()), reverse=True):
            if (task := self._store.live.get(task_id)) and not task.request.description.came_with_array:
                with suppress(JobError):
                    await self.control(task, action)
        return await self.find(array.id, array.owner)

    async def renew(self, job_id: str, owner: str, proxy: str, delegation: str | None = None) -> Job:
        """Replace the job's proxy or token, in its record and in its spool."""
        job = await self.find(job_id, owner)
        description = job.request.description
        kind, path = ("proxy", description.proxy) if is_proxy(proxy) else ("token", description.token)
        if not path:
            raise JobError(Cause.WRONG_STATE, f"the job was submitted without a {kind}, so it has none to renew")
        if job.array_id:
            await self.renew(job.array_id, owner, proxy, delegation)
            return await self.find(job_id, owner)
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


def owned(job_id: str, job: Job | None, owner: str) -> Job:
    """Return the job if it is this owner's. Someone else's job gets the same error as an unknown one."""
    if job is None or job.owner != owner or job.unwanted:
        raise JobError(Cause.UNKNOWN_JOB, f"you have no job {job_id} here")
    return job
