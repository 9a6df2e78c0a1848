"""Finds the jobs that have waited too long for a step that is the gateway's to take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gateway.server.health import Kind, Problem
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.services import AsyncService
from jobmanagers.states import WITH_MANAGER, State

STUCK_SECONDS = 600
_SUMMARIES = {
    Kind.SUBMITTING: "some jobs have waited a long time for their job manager to take them",
    Kind.CANCELLING: "some jobs were cancelled a long time ago, and have not stopped",
    Kind.DELETING: "the files of some ended jobs cannot be deleted",
}


@dataclass
class _Line:
    """The jobs of one account and job manager that wait for the same step."""

    moved_at: float
    jobs: dict[str, None] = field(default_factory=dict)  # an ordered set
    error: str = ""


class StuckJobs(AsyncService):
    """A source of problems. A line of jobs is stuck when none has left it for a while, however long it is."""

    def __init__(self, now: Callable[[], float], store: JobStore, lifecycle: Lifecycle) -> None:
        self._now = now
        self._store = store
        self._lines: dict[tuple[Kind, str, str], _Line] = {}
        lifecycle.subscribe(self._changed)

    async def start(self) -> None:
        for job in self._store.live.values():
            if kind := _awaited_step(job):
                self._join(kind, job)

    def note_deletion(self, job: Job, error: str) -> None:
        """Record why a job's files could not be deleted, or with "" that they no longer wait for that."""
        if error:
            self._join(Kind.DELETING, job).error = error
        else:
            self._leave(Kind.DELETING, job)

    def problems(self) -> Iterator[Problem]:
        too_old = self._now() - STUCK_SECONDS
        for (kind, account, manager), line in self._lines.items():
            if line.moved_at <= too_old:
                details = line.error or f"they are {manager} jobs; `gridgate admin show JOB` says why one waits"
                yield Problem(kind, _SUMMARIES[kind], details, [account], line.jobs.keys(), line.moved_at)

    def _changed(self, old: Job, job: Job) -> None:
        before, after = _awaited_step(old), _awaited_step(job)
        if old.has_ended and not job.has_ended:
            self._leave(Kind.DELETING, job)
        if before and before is not after:
            self._leave(before, job)
        if after:
            self._join(after, job)

    def _join(self, kind: Kind, job: Job) -> _Line:
        line = self._lines.setdefault((kind, job.account, job.manager), _Line(self._now()))
        line.jobs[job.id] = None
        return line

    def _leave(self, kind: Kind, job: Job) -> None:
        key = kind, job.account, job.manager
        if (line := self._lines.get(key)) and job.id in line.jobs:
            del line.jobs[job.id]
            line.moved_at = self._now()
            if not line.jobs:
                del self._lines[key]


def _awaited_step(job: Job) -> Kind | None:
    if job.fault and job.state in WITH_MANAGER:
        return Kind.CANCELLING
    return Kind.SUBMITTING if job.state is State.SUBMITTING else None
