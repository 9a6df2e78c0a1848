"""Lets callers wait for jobs to change, without polling."""

from collections import defaultdict
from collections.abc import Callable, Collection

from gateway.server.jobs.job import Job
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Signal, with_timeout


class Watchers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_job: defaultdict[str, set[Callable[[Job], None]]] = defaultdict(set)

    async def until(self, job_ids: Collection[str], is_enough: Callable[[Job], bool], seconds: float) -> None:
        """Call `is_enough` with each saved change of these distinct jobs, until it returns True or the time is up."""
        over = Signal()

        def watcher(job: Job) -> None:
            if is_enough(job):
                over.fire()

        for job_id in job_ids:
            self._by_job[job_id].add(watcher)
        try:
            await with_timeout(self._clock, seconds, over.wait())
        finally:
            for job_id in job_ids:
                self._by_job[job_id].remove(watcher)
                if not self._by_job[job_id]:
                    del self._by_job[job_id]

    def changed(self, _old: Job, job: Job) -> None:
        for name in (job.id, tasks_of(job.array_id)) if job.array_id else (job.id,):
            for watcher in list(self._by_job.get(name, ())):
                watcher(job)


def tasks_of(array_id: str) -> str:
    """Return the name under which all tasks of an array are watched at once."""
    return f"{array_id}.*"
