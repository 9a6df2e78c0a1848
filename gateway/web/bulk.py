"""Requests about many jobs. They go a batch at a time, so that jobs share commits and others get their turn."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import deferLater

from gateway.core import Core
from gateway.jobs.job import Job
from jobmanagers.faults import Cause, Fault, JobError

T = TypeVar("T")
R = TypeVar("R")
Found = tuple[str, Job | Fault]  # an id, and its job or why there is none

_BATCH = 200


class Bulk:
    def __init__(self, reactor: Any, core: Core) -> None:
        self._reactor = reactor
        self._core = core
        self._on_end: defaultdict[str, set[Callable[[str], None]]] = defaultdict(set)
        core.desk.lifecycle.subscribe(self._changed)

    def check_size(self, job_ids: Sequence[str]) -> None:
        if len(job_ids) > (most := self._core.config.limits.bulk_ids):
            raise JobError(Cause.LIMIT, f"the request names {len(job_ids)} jobs, and the limit is {most}")

    async def look_up(self, owner: str, job_ids: Sequence[str]) -> AsyncIterator[Found]:
        async for batch in self._batches(job_ids):
            jobs = await self._core.store.get_many(batch)
            await self._core.desk.settled()
            for job_id in batch:
                job = jobs.get(job_id)
                is_theirs = job and job.owner == owner and not job.unwanted
                yield job_id, job if job and is_theirs else Fault(Cause.UNKNOWN_JOB, f"you have no job {job_id} here")

    async def each(self, items: Sequence[T], act: Callable[[T], Awaitable[R]]) -> AsyncIterator[tuple[T, R | Fault]]:
        """Those of a batch are acted on at once, and told of in order."""

        async def attempt(item: T) -> tuple[T, R | Fault]:
            try:
                return item, await act(item)
            except JobError as error:
                return item, error.fault

        async for batch in self._batches(items):
            attempts = [Deferred.fromCoroutine(attempt(item)) for item in batch]
            for result in await gatherResults(attempts, consumeErrors=True):
                yield result

    async def await_ends(self, owner: str, job_ids: Sequence[str], seconds: float, *, one_will_do: bool) -> None:
        live, named = self._core.store.live, set(job_ids)
        pending = {id for id in named if (job := live.get(id)) and job.owner == owner and not job.has_ended}
        watched, over = set(pending), Deferred[None]()

        def ended(job_id: str) -> None:
            pending.discard(job_id)
            if (one_will_do or not pending) and not over.called:
                over.callback(None)

        if not pending or (one_will_do and pending != named):
            return
        for job_id in watched:
            self._on_end[job_id].add(ended)
        try:
            await over.addTimeout(seconds, self._reactor, lambda *_: None)
        finally:
            for job_id in watched:
                self._on_end[job_id].remove(ended)
                if not self._on_end[job_id]:
                    del self._on_end[job_id]

    def _changed(self, _old: Job, job: Job) -> None:
        if job.has_ended:
            for ended in list(self._on_end.get(job.id, ())):
                ended(job.id)

    async def _batches(self, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
        for start in range(0, len(items), _BATCH):
            if start:
                await deferLater(self._reactor, 0)
            yield items[start : start + _BATCH]
