"""The server's view of Slurm's queue."""

from collections.abc import Collection

from twisted.internet.threads import deferToThread

from infoprovider.errors import PoolError
from jobmanagers.listing import ListedJob, Listing, QueueLister, state_of_copies
from jobmanagers.slurm.queue import list_jobs
from jobmanagers.slurm.settings import SlurmSettings
from jobmanagers.slurm.states import state_of


class SlurmLister(QueueLister):
    shortest_pause = 0.1
    pause_per_second = 10

    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self.longest_pause = settings.poll_seconds

    async def list_jobs(self, accounts: Collection[str]) -> Listing:
        def listing() -> Listing:
            jobs = list_jobs(self._settings, accounts)
            return {job: ListedJob(state_of_copies(map(state_of, rows)), [*rows]) for job, rows in jobs.items()}

        try:
            return await deferToThread(listing)
        except PoolError as error:
            raise PoolError(f"Slurm does not answer: {error}") from None
