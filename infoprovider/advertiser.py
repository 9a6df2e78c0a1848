"""Keep the site's cluster ads up to date at a central collector."""

import time

from twisted.logger import Logger

from infoprovider.formats.ress import cluster_ads
from infoprovider.model.summary import PoolSummary, Value
from infoprovider.requests import Advertise
from infoprovider.support.worker import Worker, WorkerError

_WITHDRAWAL_SECONDS = 3
log = Logger()


class Advertiser:
    """Sends the site's ads to one central collector.

    Each advertiser has its own worker process, so a dead collector does not delay the others.
    """

    def __init__(self, collector: str, worker: Worker[None], interval_seconds: float, lifetime_seconds: int) -> None:
        self._collector = collector
        self._worker = worker
        self._interval_seconds = interval_seconds
        self._due_at = 0.0
        self._status: object = None  # as last sent
        self._lifetime_seconds = lifetime_seconds
        self._names: set[str] = set()  # of the ads that the collector may hold

    async def renew_if_due(self, summary: PoolSummary) -> None:
        """Send an ad for each platform, and withdraw the ads of platforms that have left the pool.

        This does nothing unless the interval has passed or the site's status or its platforms have changed.
        """
        status = summary.serving_state, summary.unreachable, summary.problem, {each.name for each in summary.platforms}
        if status == self._status and time.monotonic() < self._due_at:
            return
        self._status, self._due_at = status, time.monotonic() + self._interval_seconds
        await self._replace([ad | {"ClassAdLifetime": self._lifetime_seconds} for ad in cluster_ads(summary)])

    async def stop(self) -> None:
        """Withdraw every ad and stop the worker. If the collector is slow, the ads are left to expire."""
        if self._names:
            await self._replace([], _WITHDRAWAL_SECONDS)
        await self._worker.stop()

    async def _replace(self, ads: list[dict[str, Value]], timeout: float | None = None) -> None:
        """Make `ads` the site's only ads at the collector. A failure is only logged."""
        names = {str(ad["Name"]) for ad in ads}
        self._names |= names
        try:
            await self._worker.call(Advertise(self._collector, ads, sorted(self._names - names)), timeout)
        except WorkerError as error:
            log.warn("Cannot advertise to {collector}: {error}", collector=self._collector, error=error)
        else:
            self._names = names
