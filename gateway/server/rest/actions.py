"""The actions that an owner can ask for on jobs, for both the API and ARC's interface."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from gateway.model.documents import Order
from gateway.security.access import Access, Caller
from gateway.server.audit import audit
from gateway.server.jobs.arrays import Arrays
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.job import CredentialUse, Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.delegations import DelegationStore
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import Action


@dataclass(frozen=True)
class Actions:
    """Cancels, cleans, restarts, holds, releases, suspends, resumes and renews jobs."""

    job_control: JobControl
    database: Database
    lifecycle: Lifecycle
    arrays: Arrays
    access: Access
    intake: Intake
    bulk: Bulk
    delegations: DelegationStore

    async def apply(
        self, order: Order, caller: Caller, job_ids: Sequence[str], delegation: str | None = None
    ) -> AsyncIterator[Found]:
        """Apply the action to each job. Yield each id with its job once the change is saved, or with a fault."""
        self.bulk.check_size(job_ids)
        proxy = await self.delegations.credential(caller.identity, delegation or None)
        if (order is Order.RENEW) != bool(proxy):
            raise JobError(Cause.BAD_VALUE, "renew needs the id of a delegated proxy, and no other action takes one")
        use = CredentialUse.of(caller.principal, caller.address, order.value)

        async def apply_to(job_id: str) -> Job:
            job = await self.job_control.find(job_id, caller.identity)
            job = self.job_control.note_credential(job, use)
            if proxy:
                job = await self.job_control.renew(job.id, job.owner, proxy, delegation)
                audit("job.renewed", job=job.id, identity=job.owner)
            elif order is Order.RESTART:
                job = await self._restart(caller, use, job)
            else:
                job = await self._act(order, job)
            await self.database.saved()
            return job

        async for result in self.bulk.map(job_ids, apply_to):
            yield result

    async def _act(self, order: Order, job: Job) -> Job:
        if order is Order.CANCEL:
            return await self.job_control.cancel(job, wait=False)
        if order is Order.CLEAN:
            audit("job.cleaned", job=job.id, identity=job.owner)
            return await self.arrays.discard_task(job) if job.array_id else self.lifecycle.discard(job)
        return await self.job_control.control(job, Action(order))

    async def _restart(self, caller: Caller, use: CredentialUse, job: Job, task_id: str | None = None) -> Job:
        """Restart a job with its delegation's latest proxy, because a renewal skips jobs that have ended."""
        if job.array_id:
            array = self.job_control.note_credential(await self.job_control.find(job.array_id, job.owner), use)
            await self._restart(caller, use, array, job.id)
            return await self.job_control.find(job.id, job.owner)
        caller = await self.access.in_account(caller, job.account, job.principal)
        has_delegation = job.delegation in self.delegations.of(job.owner)
        proxy = await self.delegations.credential(job.owner, job.delegation) if has_delegation else job.proxy
        job = await self.job_control.find(job.id, job.owner)
        return await self.intake.restart(caller, use, job, replace(job, proxy=proxy), rerun=True, task_id=task_id)
