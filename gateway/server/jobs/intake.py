"""How a request from either front end becomes a job, and how a job is restarted."""

import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary

from gateway.agent.messages import Check
from gateway.config import Config
from gateway.model.ids import keyed_job_id, new_job_id
from gateway.model.request import JobRequest
from gateway.security.access import Caller
from gateway.server.audit import audit
from gateway.server.health import Kind, Problem
from gateway.server.jobs import task_codes
from gateway.server.jobs.account_folders import AccountFolders
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.arrays import Arrays
from gateway.server.jobs.context import input_store
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Callback, CredentialUse, FrontEnd, Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.permissions import check_queue, job_owner, local_addresses
from gateway.server.jobs.policy import submitter
from gateway.server.jobs.queues import route
from gateway.server.jobs.restarts import Restart, restart_step
from gateway.server.jobs.store import JobStore
from infoprovider.model.status import REFUSALS
from infoprovider.model.summary import ServingState
from infoprovider.monitor import PoolMonitor
from infoprovider.support.values import replace
from infoprovider.support.waits import Lock
from jobmanagers.backends import BACKENDS
from jobmanagers.faults import Cause, Fault, JobError


@dataclass(frozen=True)
class Draft:
    """What a front end has read from a submission."""

    request: JobRequest
    front_end: FrontEnd
    get_proxy: Callable[[], Awaitable[str | None]]
    manager: str | None = None  # the job manager that the caller addressed, if their protocol names one
    delegation: str | None = None
    callbacks: tuple[Callback, ...] = ()
    on_hold: bool = False
    after: tuple[str, ...] = ()  # the jobs that must succeed first


class JobMayExist(JobError):
    """A submission failed, but an earlier one with the same key may have made the job."""


class Intake:
    """Checks each new job in the same order, whichever front end it came through."""

    def __init__(
        self,
        config: Config,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        arrays: Arrays,
        agents: Agents,
        monitor: PoolMonitor,
        folders: AccountFolders,
    ) -> None:
        self._config = config
        self._database = database
        self._store = store
        self._lifecycle = lifecycle
        self._arrays = arrays
        self._agents = agents
        self._monitor = monitor
        self._folders = folders
        self._key_locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._drain_marker = config.gateway.own_dir / "draining"
        self._draining = self._drain_marker.exists()

    async def submit(
        self,
        caller: Caller,
        source: str,
        read: Callable[[str], Awaitable[Draft]],
        key: str | None = None,
        terms: str = "",
    ) -> Job:
        """Check a request, and save it as a job. Raises `JobError` to refuse it.

        `source` is the request as it was sent, and `read` reads it for a given job id. With a `key` that was used
        before, this returns the earlier job, which must have the same `source` and `terms`. For a dry run, it returns
        the job without saving it.
        """
        if key is None:
            return await self._submit(caller, new_job_id(), source, read)
        job_id = keyed_job_id(caller.identity, key)
        # A repeat may come while the first is still being checked, and must get the same result.
        async with self._key_locks.setdefault(job_id, Lock()):
            return await self._earlier_job(job_id, source, terms) or await self._submit(
                caller, job_id, source, read, terms
            )

    async def restart(
        self, caller: Caller, use: CredentialUse, job: Job, amended: Job, *, rerun: bool, task_id: str | None = None
    ) -> Job:
        """Restart a job by the rule of `restart_step`.

        `caller` is its owner in the job's account, and `use` is what they showed, which the job has already noted.
        `amended` is the job with what they have changed in it. Of an array, the failed tasks run again, or only the
        one that `task_id` names.
        """
        if job.tasks and not rerun:
            raise JobError(Cause.UNSUPPORTED, "an array can be restarted only over HTTPS", "restart")
        step = Restart.RUN if job.tasks else restart_step(job, rerun=rerun)
        if caller.lacks_role:
            _check_nothing_new(job, amended, step)
        if step is Restart.RUN:
            check_queue(job.queue, caller, self._config)
            self._check_room(job, 1 if task_id else task_codes.count(job.tasks, task_codes.FAILED))
            amended = replace(amended, rerun_by=use)
        request = replace(amended.request, local_addresses=local_addresses(caller, self._config))
        amended = replace(amended, request=request, certificates=use.certificates)
        job = self._arrays.rerun(job, amended, task_id) if job.tasks else self._lifecycle.restart(job, amended, step)
        audit("job.restarted", job=job.id, identity=job.owner, address=use.address, **_credential_facts(use))
        await self._database.saved()
        return job

    def drain(self, draining: bool) -> None:
        """Stop or resume taking new jobs. The choice survives a restart."""
        if draining:
            self._drain_marker.touch()
        else:
            self._drain_marker.unlink(missing_ok=True)
        self._draining = draining
        audit("site.draining" if draining else "site.open")

    def serving_state(self) -> ServingState:
        if self._draining:
            return ServingState.DRAINING
        return ServingState.CLOSED if self.refusal() else ServingState.PRODUCTION

    def refusal(self) -> str:
        """Return why no new job would be taken, or "" if jobs are taken."""
        if self._draining:
            return REFUSALS[ServingState.DRAINING]
        return next((problem.details for problem in self.problems()), "")

    def problems(self) -> Iterator[Problem]:
        """Yield the faults that stop new jobs."""
        yield from self._database.problems()
        if self._database.free_mib() < self._config.limits.min_free_mib:
            details = f"the disk of {self._config.gateway.state_dir} is nearly full; the site's admin must make room"
            yield Problem(Kind.DISK, "the gateway's disk is nearly full", details)

    async def _submit(
        self, caller: Caller, job_id: str, source: str, read: Callable[[str], Awaitable[Draft]], terms: str = ""
    ) -> Job:
        draft, account = await read(job_id), caller.account.name
        if draft.request.username not in (None, account):
            message = f"the job would run as {account}, not {draft.request.username}"
            raise JobError(Cause.NOT_AUTHORISED, message, "username")
        backends = self._config.backends()
        routed = route(draft.request, draft.manager, self._config, backends, caller.vo)
        check_queue(routed.queue, caller, self._config)
        backends[routed.manager].authorise(routed.request.description, job_owner(caller))
        description = replace(routed.request.description, submitter=submitter(caller, routed.queue))
        can_go_whole = bool(description.array) and backends[routed.manager].takes_whole_array(description)
        if can_go_whole and routed.request.has_session:
            description = replace(description, manager_copies_inputs=True)
        request = replace(
            routed.request, description=description, local_addresses=local_addresses(caller, self._config)
        )
        request = replace(request, input_store=input_store(caller.identity, caller.account, self._config))
        await self._check_in_agent(account, Check(routed.manager, request))
        job = Job(
            id=job_id,
            owner=caller.identity,
            account=account,
            queue=routed.queue,
            manager=routed.manager,
            request=request,
            source=(source,),
            terms=terms,
            submitted_at=time.time(),
            front_end=draft.front_end,
            # This must be the last wait, because a renewal of the proxy reaches only jobs that have been accepted.
            proxy=await draft.get_proxy(),
            delegation=draft.delegation,
            vo=caller.vo,
            certificates=caller.certificates,
            fqans=caller.fqans,
            token=caller.token,
            address=caller.address,
            callbacks=draft.callbacks,
            on_hold=draft.on_hold,
            waits_for=draft.after,
        )
        if description.array:
            job = self._arrays.with_tasks(job, can_go_whole=can_go_whole)
        return job if request.dry_run else await self._accept(job)

    async def _check_in_agent(self, account: str, check: Check) -> None:
        """Ask the account's agent whether the job could run. Only it can see the account's files."""
        if not BACKENDS[check.manager].runs_on_head_node:
            await self._monitor.wait_for_first_summary()
        try:
            await self._agents.call(account, check)
        except JobError as error:
            if error.fault.cause is not Cause.NO_MACHINE:
                raise
            # A suitable machine may have joined the pool since it was last read.
            await self._monitor.refresh_now()
            await self._agents.call(account, check)

    async def _accept(self, job: Job) -> Job:
        """Save the job. If that fails, the job never existed."""
        self._check_room(job, len(job.tasks))
        job = self._lifecycle.accept(job)
        try:
            await self._database.saved()
        except JobError:
            self._lifecycle.withdraw(job)
            raise
        program = job.request.description.executable
        audit("job.accepted", job=job.id, identity=job.owner, account=job.account, queue=job.queue, executable=program)
        return job

    async def _earlier_job(self, job_id: str, source: str, terms: str) -> Job | None:
        """Return the job that the same submission has already made, if there is one."""
        job = await self._store.get(job_id)
        if job is None:
            return None
        if job.unwanted:
            raise JobError(Cause.WRONG_STATE, f"this key belongs to the job {job_id}, which is still being cleaned")
        if (job.source[0], job.terms) != (source, terms):
            raise JobError(Cause.WRONG_STATE, f"this key was already used for another request, the job {job_id}")
        if not await self._database.try_saving():
            raise JobMayExist(Cause.UNAVAILABLE, self._database.problem)
        return job

    def _check_room(self, job: Job, tasks: int) -> None:
        """Raise `JobError` if the site has no room just now for this job, or for this many of its tasks."""
        if refusal := self.refusal():
            raise JobError(Cause.UNAVAILABLE, refusal)
        self._folders.check_room(job.account)
        limit = self._config.limits.jobs_per_identity
        if self._store.live_by_owner[job.owner] >= limit:
            raise JobError(Cause.UNAVAILABLE, f"you have {limit} unfinished jobs here, the most that the site allows")
        if job.id not in self._store.live:
            self._store.sizes.check_room(job, self._config.limits)
        if job.tasks and job.id not in self._store.live:
            self._arrays.check_room(job, self._config.limits.tasks_per_identity)
        self._lifecycle.caps.check_room(job, max(tasks, 1))


def _check_nothing_new(job: Job, amended: Job, step: Restart) -> None:
    """Raise `JobError` if a restart would bring files or commands into the job's account."""
    if amended.request.staging != job.request.staging:
        change = "change its files"
    elif step is Restart.RUN and job.request.staging.fetch:
        change = "fetch its inputs again"
    else:
        return
    message = f"the restart would {change}, which needs a role or group that maps to the account {job.account}"
    raise JobError(Cause.NOT_AUTHORISED, message)


def _credential_facts(use: CredentialUse) -> dict[str, object]:
    if use.token:
        return {"issuer": use.token.issuer, "credential": use.token.id}
    own = use.certificates[0]
    return {"issuer": own.issuer, "credential": own.serial, "fqan": next(iter(use.fqans), None)}


def audit_refusal(caller: Caller, fault: Fault) -> None:
    audit("job.refused", identity=caller.identity, address=caller.address, cause=fault.cause, reason=fault.message)
