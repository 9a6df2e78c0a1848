"""What an owner can have done to a job, in the words of both HTTPS interfaces."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from gateway.model.documents import Order
from gateway.security.access import Caller
from gateway.server.audit import audit
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import wrong_state
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.delegations import DelegationStore
from gateway.server.services import Core
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import Action
from jobmanagers.states import State


class Actions:
    def __init__(self, core: Core, bulk: Bulk, delegations: DelegationStore) -> None:
        self._core = core
        self._job_control = core.job_control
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
            await self._core.database.saved()
            return job

        async for result in self._bulk.each(job_ids, carry_out):
            yield result

    async def _act(self, order: Order, caller: Caller, job: Job) -> Job:
        if order is Order.CANCEL:
            return await self._job_control.cancel(job, wait=False)
        if order is Order.CLEAN:
            audit("job.cleaned", job=job.id, identity=job.owner)
            return self._core.lifecycle.discard(job)
        if order is Order.RESTART:
            return await self._restart(caller, job)
        return await self._job_control.control(job, Action(order))

    async def _renew(self, job: Job, proxy: str, delegation: str | None) -> Job:
        if not job.request.description.proxy:
            raise JobError(Cause.WRONG_STATE, "the job was submitted without a proxy, so it has none to renew")
        return await self._job_control.renew(job.id, job.owner, proxy, delegation)

    async def _restart(self, caller: Caller, job: Job) -> Job:
        """A renewal passes over a job that has ended, so it takes its delegation's latest proxy now."""
        caller = await self._core.access.in_account(caller, job.account)
        is_kept = self._delegations.has(job.owner, job.delegation)
        proxy = await self._delegations.proxy(job.owner, job.delegation) if is_kept else job.proxy
        job = await self._job_control.find(job.id, job.owner)
        if job.state is not State.FAILED:
            raise wrong_state(job, "be restarted")
        if job.released or job.awaited:
            raise JobError(
                Cause.WRONG_STATE, "the job's files are not here, so it cannot be restarted; submit it again"
            )
        return self._core.intake.restart(caller, job, replace(job, proxy=proxy), rerun=True)
