"""How a request from either door becomes a job, and whether the site takes any just now."""

import time
from dataclasses import replace

from gateway.agent.messages import Check
from gateway.config import Config, ManagerName
from gateway.model.request import JobRequest
from gateway.security.access import Caller
from gateway.server.audit import audit
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.permissions import check_accounting_group, check_queue, local_addresses
from gateway.server.jobs.queues import route
from gateway.server.jobs.store import JobStore
from infoprovider.model.status import REFUSALS
from infoprovider.model.summary import ServingState
from infoprovider.monitor import PoolMonitor
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.states import State


class Intake:
    def __init__(
        self,
        config: Config,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        agents: Agents,
        monitor: PoolMonitor,
    ) -> None:
        self._config = config
        self._database = database
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._monitor = monitor
        self._drain_marker = config.gateway.own_dir / "draining"
        self._draining = self._drain_marker.exists()

    async def check(
        self, caller: Caller, job_id: str, request: JobRequest, source: str, service: ManagerName | None = None
    ) -> Job:
        """The job that the request would make, for a door to complete and `accept`. Raises `JobError` to refuse it."""
        account = caller.account.name
        if request.username not in (None, account):
            raise JobError(Cause.NOT_AUTHORISED, f"the job would run as {account}, not {request.username}", "username")
        routed = route(request, service, self._config.queues)
        check_queue(routed.queue, caller, self._config)
        check_accounting_group(routed.request.description, caller, self._config)
        request = replace(routed.request, local_addresses=local_addresses(caller, self._config))
        await self._ask_agent(account, Check(routed.manager, request))
        job = Job(job_id, caller.identity, account, routed.queue, routed.manager, request, (source,), time.time())
        return replace(job, vo=caller.vo, certificates=caller.certificates)

    async def accept(self, job: Job) -> Job:
        self._check_room(job.owner)
        job = self._lifecycle.accept(job)
        try:
            await self._database.saved()
        except JobError:
            self._lifecycle.withdraw(job)
            raise
        program = job.request.description.executable
        audit("job.accepted", job=job.id, identity=job.owner, account=job.account, queue=job.queue, executable=program)
        return job

    async def repeated(self, job_id: str, source: str) -> Job | None:
        """The job that this very submission has already made, if its id comes from a key that was used before."""
        if (job := await self._store.get(job_id)) is None:
            return None
        if job.unwanted:
            raise JobError(Cause.WRONG_STATE, f"this key belongs to the job {job_id}, which is still being cleaned")
        if job.source[0] != source:
            raise JobError(Cause.WRONG_STATE, f"this key was already used for another request, the job {job_id}")
        await self._database.saved()
        return job

    def restart(self, caller: Caller, job: Job, again: Job, *, rerun: bool = False) -> Job:
        """Has a job repeat its last step, as `again` says. With `rerun`, one that failed in running is run again."""
        ran = job.status.outcome and not (rerun and job.outcome.fault)
        afresh = job.state is State.FAILED and not (job.released or ran)
        if afresh:
            check_queue(job.queue, caller, self._config)
            self._check_room(job.owner)
        audit("job.restarted", job=job.id, identity=job.owner)
        request = replace(again.request, local_addresses=local_addresses(caller, self._config))
        again = replace(again, request=request, certificates=caller.certificates)
        return self._lifecycle.restart(job, again, afresh=afresh)

    def drain(self, draining: bool) -> None:
        """Stops or starts taking new jobs. This outlasts a restart."""
        self._drain_marker.touch() if draining else self._drain_marker.unlink(missing_ok=True)
        self._draining = draining
        audit("site.draining" if draining else "site.open")

    def refusal(self) -> str:
        """Why no new job would be taken, if none would."""
        if self._draining:
            return REFUSALS[ServingState.DRAINING]
        if self._database.problem:
            return self._database.problem
        if self._database.free_mib() < self._config.limits.min_free_mib:
            return f"the disk of {self._config.gateway.state_dir} is nearly full; the site's admin must make room"
        return ""

    async def _ask_agent(self, account: str, check: Check) -> None:
        if check.manager == "condor":
            await self._monitor.first_look()
        try:
            await self._agents.call(account, check)
        except JobError as error:
            if error.fault.cause is not Cause.NO_MACHINE:
                raise
            # The machine may have joined the pool since it was last read.
            await self._monitor.look_again()
            await self._agents.call(account, check)

    def _check_room(self, owner: str) -> None:
        if refusal := self.refusal():
            raise JobError(Cause.UNAVAILABLE, refusal)
        if self._store.live_by_owner[owner] >= (most := self._config.limits.jobs_per_identity):
            raise JobError(Cause.UNAVAILABLE, f"you have {most} unfinished jobs here, the most that the site allows")


def note_refusal(caller: Caller, fault: Fault) -> None:
    audit("job.refused", identity=caller.identity, cause=fault.cause, reason=fault.message)
