"""What the doors call: the things that a caller can do with jobs, each checked and saved before it is answered."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred

from gateway.agent.messages import Check, Control, Explain, MeasureStreams, Renew
from gateway.audit import audit
from gateway.config import Config, ManagerName
from gateway.jobs.agents import Agents
from gateway.jobs.database import Database
from gateway.jobs.job import Job
from gateway.jobs.lifecycle import Lifecycle, wrong_state
from gateway.jobs.queues import Routed, admits, route
from gateway.jobs.store import JobStore
from gateway.request import JobRequest
from gateway.security.access import Caller
from infoprovider.monitor import PoolMonitor
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Action
from jobmanagers.states import BATCH, WITH_MANAGER, State

_CANCEL_SECONDS = 10
_FIRST_READING_SECONDS = 3
_UNSUBMITTED = (State.ACCEPTED, State.PREPARING, State.READY)


class Desk:
    def __init__(
        self,
        reactor: Any,
        config: Config,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        agents: Agents,
        monitor: PoolMonitor,
    ) -> None:
        self._reactor = reactor
        self._config = config
        self._database = database
        self._store = store
        self._agents = agents
        self._monitor = monitor
        self._drain_marker = config.gateway.own_dir / "draining"
        self.draining = self._drain_marker.exists()
        self.lifecycle = lifecycle

    async def check(self, caller: Caller, request: JobRequest, service: ManagerName | None) -> Routed:
        """Raises `JobError` if the request would be refused."""
        routed = route(request, service, self._config.queues)
        if not admits(self._config.queues[routed.queue], caller):
            raise JobError(Cause.NOT_AUTHORISED, f"the queue {routed.queue} is not open to {caller.identity}", "queue")
        if routed.manager == "condor" and not (self._monitor.summary or self._monitor.problem):
            first_reading = Deferred.fromCoroutine(self._monitor.ready())
            await first_reading.addTimeout(_FIRST_READING_SECONDS, self._reactor, lambda *_: None)
        check = Check(routed.manager, routed.request)
        try:
            await self._agents.ask(caller.account.name, check, type(None))
        except JobError as error:
            if error.fault.cause is not Cause.NO_MACHINE:
                raise
            # The machine may have joined the pool since it was last read.
            await self._monitor.look_again()
            await self._agents.ask(caller.account.name, check, type(None))
        return routed

    async def submit(self, caller: Caller, job_id: str, routed: Routed, source: str, **terms: Any) -> Job:
        """Accepts a request that has passed `check`. `terms` are further fields of the job."""
        self._check_room(caller.identity)
        owner, account, now = caller.identity, caller.account.name, self._reactor.seconds()
        job = Job(job_id, owner, account, routed.queue, routed.manager, routed.request, (source,), now, **terms)
        job = self.lifecycle.accept(job)
        try:
            await self.saved()
        except JobError:
            self.lifecycle.withdraw(job)
            raise
        program = job.request.description.executable
        audit("job.accepted", job=job.id, identity=owner, account=account, queue=job.queue, executable=program)
        return job

    async def repeated(self, job_id: str, source: str) -> Job | None:
        """The job that this very submission has already made, if its id comes from a key that was used before."""
        if (job := await self._store.get(job_id)) is None:
            return None
        if job.unwanted:
            raise JobError(Cause.WRONG_STATE, f"this key belongs to the job {job_id}, which is still being cleaned")
        if job.source[0] != source:
            raise JobError(Cause.WRONG_STATE, f"this key was already used for another request, the job {job_id}")
        await self.saved()
        return job

    async def find(self, job_id: str, owner: str) -> Job:
        """Another identity's job is as good as unknown."""
        job = await self._store.get(job_id)
        if job is None or job.owner != owner or job.unwanted:
            raise JobError(Cause.UNKNOWN_JOB, f"you have no job {job_id} here")
        return job

    async def saved(self) -> None:
        """To be awaited before a change is acknowledged."""
        if not await self._database.saved():
            raise JobError(Cause.UNAVAILABLE, self._database.problem)

    async def settled(self) -> None:
        """To be awaited before a state is told. On a full disk it is told all the same: the agents' records hold it."""
        if not self._database.problem:
            await self._database.saved()

    async def wait(self, job: Job, is_over: Callable[[Job], bool], seconds: float) -> Job:
        """The job's record once it passes the test, or when the time is up."""
        end = self._reactor.seconds() + seconds
        while not is_over(job) and (left := end - self._reactor.seconds()) > 0:
            await self.lifecycle.changed(job.id, left)
            job = await self.find(job.id, job.owner)
        return job

    async def cancel(self, job: Job, fault: Fault = CANCELLED, *, wait: bool = True) -> Job:
        """Waits a little for the job's end. To cancel one that has ended does nothing."""
        if job.has_ended:
            return job
        audit("job.cancelled", job=job.id, identity=job.owner, reason=fault.message)
        job = self.lifecycle.cancel(job, fault)
        return await self.wait(job, lambda latest: latest.has_ended, _CANCEL_SECONDS) if wait else job

    async def control(self, job: Job, action: Action) -> None:
        holding = action in (Action.HOLD, Action.RELEASE)
        if job.state is State.SUBMITTING:
            job = await self.wait(job, lambda latest: latest.state is not State.SUBMITTING, 10)
        if job.state in BATCH:
            await self._agents.ask(job.account, Control(job.id, job.manager, action), type(None))
        elif not (holding and job.state in _UNSUBMITTED):
            raise wrong_state(job, f"take a {action}")
        if holding and not (job := await self.find(job.id, job.owner)).has_ended:
            self.lifecycle.amend(job, on_hold=action is Action.HOLD)

    async def renew(self, job_id: str, owner: str, proxy: str) -> Job:
        if not (job := await self.find(job_id, owner)).released:
            self.lifecycle.amend(job, proxy=proxy)
            # Any order that still has the old proxy goes out before this returns, and so before the new one.
            await self.saved()
        # A job that has ended is given its proxy if it is restarted.
        if not (job := await self.find(job_id, owner)).has_ended:
            await self._agents.ask(job.account, Renew(job.request.description.spool, proxy), type(None))
        return await self.find(job_id, owner)

    def restart(self, job: Job, *, rerun: bool = False, **changes: Any) -> Job:
        """Has a job that has ended repeat its last step. With `rerun`, one that failed in running is run again."""
        ran = job.status.outcome and not (rerun and job.outcome.fault)
        afresh = job.state is State.FAILED and not (job.released or ran)
        if afresh:
            self._check_room(job.owner)
        audit("job.restarted", job=job.id, identity=job.owner)
        return self.lifecycle.restart(job, afresh=afresh, **changes)

    async def stream_sizes(self, job: Job) -> tuple[int, int]:
        description = job.request.description
        sizes = MeasureStreams(description.stdout, description.stderr)
        return await self._agents.ask(job.account, sizes, tuple[int, int])

    def staleness(self, job: Job) -> str:
        """Why the job's state may be out of date, if it may."""
        return self._agents.trouble(job.account) if job.manager == "condor" and job.state in WITH_MANAGER else ""

    async def why(self, job: Job) -> str:
        """Why the job is as it is, in a sentence."""
        if job.fault:
            return job.fault.message
        if stale := self.staleness(job):
            return stale
        if job.on_hold and not job.has_ended:
            return "its owner has put it on hold"
        if job.state is State.QUEUED:
            with suppress(JobError):
                reason = await self._agents.ask(job.account, Explain(job.manager, job.request.description), str)
                return "; ".join(filter(None, [job.status.reason, reason]))
        return {
            State.ACCEPTED: f"it waits for {min(job.awaited, default='its commit').rpartition('/')[2]}",
            State.PREPARING: "its input files are being fetched",
            State.READY: self.lifecycle.turns.why_waiting(),
            State.SUBMITTING: "it is being started",
            State.QUEUED: "it is in HTCondor's queue",
            State.RUNNING: f"it is running on {job.status.host or 'the pool'}",
            State.HELD: job.status.reason,
            State.SUSPENDED: "it is suspended",
            State.FINISHING: "its output is being delivered",
        }.get(job.state, f"it ended with exit code {job.outcome.exit_code}")

    def drain(self, draining: bool) -> None:
        """Stops or starts taking new jobs. This outlasts a restart."""
        self._drain_marker.touch() if draining else self._drain_marker.unlink(missing_ok=True)
        self.draining = draining
        audit("site.draining" if draining else "site.open")

    def refusal(self) -> str:
        """Why no new job would be taken, if none would."""
        if self.draining:
            return "the site is draining: it takes no new jobs for now"
        if self._database.problem:
            return self._database.problem
        if self._database.free_mib() < self._config.limits.min_free_mib:
            return f"the disk of {self._config.gateway.state_dir} is nearly full; the site's admin must make room"
        return ""

    def _check_room(self, owner: str) -> None:
        if refusal := self.refusal():
            raise JobError(Cause.UNAVAILABLE, refusal)
        if self._store.live_by_owner[owner] >= (most := self._config.limits.jobs_per_identity):
            raise JobError(Cause.UNAVAILABLE, f"you have {most} unfinished jobs here, the most that the site allows")
