"""Keeping the site's ads at one central collector."""

from twisted.logger import Logger

from infoprovider.formats.ress import cluster_ads
from infoprovider.requests import Advertise
from infoprovider.runtime.worker import Worker, WorkerError
from infoprovider.summary import PoolSummary, Value

_WITHDRAWAL_SECONDS = 3
log = Logger()


class Advertiser:
    """Each central collector has a worker of its own, so a dead one holds up no other."""

    def __init__(self, collector: str, worker: Worker[None], lifetime_seconds: int) -> None:
        self._collector = collector
        self._worker = worker
        self._lifetime_seconds = lifetime_seconds
        self._names: set[str] = set()  # of the ads that the collector may hold

    async def renew(self, summary: PoolSummary) -> None:
        """Sends an ad for each platform, and withdraws those of platforms that have left the pool."""
        await self._replace([ad | {"ClassAdLifetime": self._lifetime_seconds} for ad in cluster_ads(summary)])

    async def stop(self) -> None:
        """Withdraws every ad. If the collector is slow, they are left to expire."""
        if self._names:
            await self._replace([], _WITHDRAWAL_SECONDS)
        await self._worker.stop()

    async def _replace(self, ads: list[dict[str, Value]], deadline: float | None = None) -> None:
        names = {str(ad["Name"]) for ad in ads}
        self._names |= names
        try:
            await self._worker.call(Advertise(self._collector, ads, sorted(self._names - names)), deadline)
        except WorkerError as error:
            log.warn("Cannot advertise to {collector}: {error}", collector=self._collector, error=error)
        else:
            self._names = names
