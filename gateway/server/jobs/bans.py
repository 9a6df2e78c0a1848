"""Ends the waiting jobs of an identity that has been banned, or whose certificate has been revoked."""

from gateway.security.access import Access
from gateway.server.audit import audit
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.services import AsyncService
from jobmanagers.faults import Cause, Fault
from jobmanagers.states import State

_WAITING = frozenset({State.ACCEPTED, State.PREPARING, State.READY, State.SUBMITTING, State.QUEUED, State.HELD})


class BanEnforcer(AsyncService):
    """A job that runs is left to the admin, so that a ban made by mistake loses no work. It does not start again."""

    def __init__(self, access: Access, store: JobStore, lifecycle: Lifecycle) -> None:
        self._access = access
        self._store = store
        self._lifecycle = lifecycle

    async def start(self) -> None:
        self._access.subscribe(self._check_all)
        self._lifecycle.subscribe(self._check_changed)
        self._check_all()

    def _check_all(self) -> None:
        # Fork jobs that wait for a slot come first: to end another job may free one.
        for job in sorted(self._store.live.values(), key=lambda job: job.state is not State.READY):
            self._check(job.id)

    def _check_changed(self, old: Job, job: Job) -> None:
        if job.state is not old.state:
            self._check(job.id)

    def _check(self, job_id: str) -> None:
        job = self._store.live.get(job_id)
        if job is None or job.state not in _WAITING or job.fault:
            return
        if reason := self._access.withdrawal_reason(job.owner, job.certificates):
            audit("job.cancelled", job=job.id, identity=job.owner, reason=reason)
            self._lifecycle.cancel(job, Fault(Cause.NOT_AUTHORISED, f"the job may not start: {reason}"))
