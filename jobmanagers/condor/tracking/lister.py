"""The server's view of one schedd: the state of every job, and which changes of an event log are news."""

import os
import re
from collections.abc import Collection, Mapping

from infoprovider.errors import PoolError
from infoprovider.support.reactor import Reactor
from infoprovider.support.worker import Worker, WorkerError
from jobmanagers.condor.schedd.requests import WORKER, Addressed, ListSite, Reply
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.listing import ListedJob, Listing, QueueLister

OVERDUE = ("overdue",)
"""The row of a job that has waited long enough for the machines that fit it best."""

_CHECKS_IN_A_WAIT = 4
_EVENT = re.compile(rb"^(\d{3}) \(\d+\.\d+\.\d+\) ", re.MULTILINE)
_AD_EVENT, _IMAGE_SIZE_EVENT = b"028", b"006"


class CondorLister(QueueLister):
    """The event logs bring the news. The listing finds what they miss, as when the schedd has lost its queue."""

    pause_per_second = 100

    def __init__(
        self, reactor: Reactor, settings: CondorSettings, address_file: str, environment: Mapping[str, str]
    ) -> None:
        wait = settings.scarce_wait_seconds
        pause = min(settings.reconcile_seconds, wait / _CHECKS_IN_A_WAIT) if wait else settings.reconcile_seconds
        self.shortest_pause = self.longest_pause = pause
        self._request = Addressed(address_file, ListSite(wait))
        self._worker: Worker[Reply] = Worker(
            reactor, WORKER, Reply, environment={**os.environ, **environment}, deadline=settings.timeout_seconds
        )

    async def list_jobs(self, accounts: Collection[str]) -> Listing:
        try:
            reply = await self._worker.call(self._request)
        except WorkerError as error:
            reply = Reply(no_schedd=str(error))
        if reply.no_schedd:
            raise PoolError(f"HTCondor's schedd cannot be asked: {reply.no_schedd}")
        return {job: ListedJob(state, [OVERDUE] if is_overdue else []) for job, state, is_overdue in reply.listed}

    def is_news(self, end_of_record: bytes) -> bool:
        """A running job's size is logged every few minutes, and changes no state."""
        events = [number for number in _EVENT.findall(end_of_record) if number != _AD_EVENT]
        return events[-1:] != [_IMAGE_SIZE_EVENT]

    async def stop(self) -> None:
        await self._worker.stop()
