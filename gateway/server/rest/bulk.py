"""Requests about many jobs. They run in batches, so that jobs share commits and other clients are not blocked."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import deferLater

from gateway.server.jobs.control import owned
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, Fault, JobError

T = TypeVar("T")
R = TypeVar("R")
Found = tuple[str, Job | Fault]  # an id, with its job or with the reason that there is none

_BATCH = 200


class Bulk:
    """Looks up many jobs, or acts on them, one batch at a time."""

    def __init__(self, reactor: Reactor, max_ids: int, store: JobStore, database: Database) -> None:
        self._reactor = reactor
        self.max_ids = max_ids
        self._store = store
        self._database = database

    def check_size(self, job_ids: Sequence[str]) -> None:
        """Raise `JobError` if a request names too many jobs."""
        if len(job_ids) > self.max_ids:
            raise JobError(Cause.LIMIT, f"the request names {len(job_ids)} jobs, and the limit is {self.max_ids}")

    async def look_up(self, owner: str, job_ids: Sequence[str]) -> AsyncIterator[Found]:
        """Yield each id with its job, or with a fault if the owner has no such job."""
        async for batch in self._batches(job_ids):
            jobs = await self._store.get_many(batch)
            await self._database.settled()
            for job_id in batch:
                try:
                    yield job_id, owned(job_id, jobs.get(job_id), owner)
                except JobError as error:
                    yield job_id, error.fault

    async def map(self, items: Sequence[T], act: Callable[[T], Awaitable[R]]) -> AsyncIterator[tuple[T, R | Fault]]:
        """Yield each item, in order, with the result of `act` or its fault. The items of a batch run concurrently."""

        async def attempt(item: T) -> tuple[T, R | Fault]:
            try:
                return item, await act(item)
            except JobError as error:
                return item, error.fault

        async for batch in self._batches(items):
            attempts = [Deferred.fromCoroutine(attempt(item)) for item in batch]
            for result in await gatherResults(attempts, consumeErrors=True):
                yield result

    async def _batches(self, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
        """Yield the items in batches, and let the reactor run between them."""
        for start in range(0, len(items), _BATCH):
            if start:
                await deferLater(self._reactor, 0)
            yield items[start : start + _BATCH]
