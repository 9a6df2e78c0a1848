"""Ends the jobs of an identity that has been banned, or whose certificate has been revoked."""

from contextlib import suppress

from gateway.security.access import Access
from gateway.server.audit import audit
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic, ServiceTree
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import Action
from jobmanagers.states import WAITING, State

_STARTED = frozenset({State.RUNNING, State.SUSPENDED})
_RETRY_SECONDS = 1


class BanEnforcer(ServiceTree):
    """Checks all jobs when the rules change, and one job when its state changes.

    After a change to a file, a running job is left to the admin, so that a ban made by mistake loses no work. If it is
    evicted, it is ended. The command `gridgate admin ban` ends running jobs too.
    """

    def __init__(self, clock: Clock, access: Access, store: JobStore, lifecycle: Lifecycle, jobs: JobControl) -> None:
        super().__init__(Periodic(clock, _RETRY_SECONDS, self._block_starts))
        self._access = access
        self._store = store
        self._lifecycle = lifecycle
        self._jobs = jobs
        self._with_copies: set[str] = set()  # started jobs with several copies, whose owners must be checked

    async def start(self) -> None:
        self._access.subscribe(self._check_all)
        self._lifecycle.subscribe(self._check_changed)
        self._check_all()
        await super().start()

    def is_evidence(self, job: Job) -> bool:
        """Return whether the job falls under `gridgate admin ban`, so that nobody may change or delete its files."""
        return bool(self._access.rules.orders.entries and self._access.ordered_ban(job.principal))

    def _check_all(self) -> None:
        # Fork jobs that wait for a slot come first: ending another job may free a slot.
        for job in sorted(self._store.live.values(), key=lambda job: job.state is not State.READY):
            self._check(job.id)

    def _check_changed(self, old: Job, job: Job) -> None:
        if job.state is not old.state:
            self._check(job.id)

    def _check(self, job_id: str) -> None:
        job = self._store.live.get(job_id)
        if job is None or job.has_ended:
            return
        # A job with a fault is already ending, but its stage-out must be cut short.
        if (not job.fault or job.state is State.FINISHING) and (reason := self._access.ordered_ban(job.principal)):
            self._end(job, Fault(Cause.NOT_AUTHORISED, f"the site's admin stopped the job: {reason}"), reason)
        elif job.fault:
            return
        elif job.state in _STARTED and job.request.description.count > 1 and not job.tasks:
            self._with_copies.add(job.id)
        elif (job.state in WAITING or job.waiting_tasks) and (reason := self._access.withdrawal_reason(job.principal)):
            self._end(job, Fault(Cause.NOT_AUTHORISED, f"the job may not start: {reason}"), reason)

    def _end(self, job: Job, fault: Fault, reason: str) -> None:
        if not job.fault:
            audit("job.cancelled", job=job.id, identity=job.owner, reason=reason)
        self._lifecycle.cancel(job, job.fault or fault)

    async def _block_starts(self) -> None:
        """Keep a banned owner's copies from starting. If the batch system does not answer, try again next time."""
        for job_id in list(self._with_copies):
            with suppress(JobError):
                job = self._store.live.get(job_id)
                if job and job.state in _STARTED and self._access.withdrawal_reason(job.principal):
                    await self._jobs.control(job, Action.BLOCK_STARTS)
                self._with_copies.discard(job_id)
