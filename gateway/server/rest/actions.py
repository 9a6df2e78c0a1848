"""What an owner can have done to a job, in the words of both HTTPS interfaces."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from gateway.model.documents import Order
from gateway.security.access import Access, Caller
from gateway.server.audit import audit
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.delegations import DelegationStore
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import Action


class Actions:
    def __init__(
        self,
        job_control: JobControl,
        database: Database,
        lifecycle: Lifecycle,
        access: Access,
        intake: Intake,
        bulk: Bulk,
        delegations: DelegationStore,
    ) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._access = access
        self._intake = intake
        self._job_control = job_control
        self._bulk = bulk
        self._delegations = delegations

    async def apply(
        self, order: Order, caller: Caller, job_ids: Sequence[str], delegation: str | None = None
    ) -> AsyncIterator[Found]:
        self._bulk.check_size(job_ids)
        proxy = await self._delegations.proxy(caller.identity, delegation) if delegation else None
        if (order is Order.RENEW) != bool(proxy):
            raise JobError(Cause.BAD_VALUE, "renew needs the id of a delegated proxy, and no other order takes one")

        async def carry_out(job_id: str) -> Job:
            job = await self._job_control.find(job_id, caller.identity)
            job = await (self._renew(job, proxy, delegation) if proxy else self._act(order, caller, job))
            await self._database.saved()
            return job

        async for result in self._bulk.each(job_ids, carry_out):
            yield result

    async def _act(self, order: Order, caller: Caller, job: Job) -> Job:
        if order is Order.CANCEL:
            return await self._job_control.cancel(job, wait=False)
        if order is Order.CLEAN:
            audit("job.cleaned", job=job.id, identity=job.owner)
            return self._lifecycle.discard(job)
        if order is Order.RESTART:
            return await self._restart(caller, job)
        return await self._job_control.control(job, Action(order))

    async def _renew(self, job: Job, proxy: str, delegation: str | None) -> Job:
        if not job.request.description.proxy:
            raise JobError(Cause.WRONG_STATE, "the job was submitted without a proxy, so it has none to renew")
        return await self._job_control.renew(job.id, job.owner, proxy, delegation)

    async def _restart(self, caller: Caller, job: Job) -> Job:
        """A renewal passes over a job that has ended, so it takes its delegation's latest proxy now."""
        caller = await self._access.in_account(caller, job.account)
        is_kept = self._delegations.has(job.owner, job.delegation)
        proxy = await self._delegations.proxy(job.owner, job.delegation) if is_kept else job.proxy
        job = await self._job_control.find(job.id, job.owner)
        return await self._intake.restart(caller, job, replace(job, proxy=proxy), rerun=True)
