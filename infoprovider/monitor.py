"""The service that keeps the pool's summary fresh. Worker processes do the reading, so the reactor never blocks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults
from twisted.logger import Logger

from infoprovider.advertiser import Advertiser
from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.aggregate.merging import merged
from infoprovider.model.history import UseHistory
from infoprovider.model.platforms import local_head_node
from infoprovider.model.site import Site
from infoprovider.model.source import SlotSource
from infoprovider.model.status import PROBLEMS, REFUSALS, SiteStatus
from infoprovider.model.summary import SYSTEM_KINDS, Daemon, Health, PoolSummary, ServingState
from infoprovider.reader import PoolReader
from infoprovider.settings import InfoSettings
from infoprovider.support.background import Work, every
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Signal, with_timeout

_PING_INTERVAL_SECONDS = 3
_STATUS_INTERVAL_SECONDS = 1
_STILL_FRESH_SECONDS = 2
_FIRST_SUMMARY_WAIT_SECONDS = 3
_RENEWALS_PER_LIFETIME = 3
log = Logger()


class PoolMonitor(Service):
    """Reads the pool at intervals, tracks the site's status, and advertises to central collectors.

    With no `sources` there is no pool, and the summary shows only the head node.
    """

    def __init__(self, reactor: Reactor, settings: InfoSettings, sources: Sequence[SlotSource], site: Site) -> None:
        self._reactor = reactor
        self._settings, self._sources, self._site = settings, sources, site
        self._subscribers: list[Callable[[PoolSummary], object]] = []
        self._published = Signal()
        self._loops: list[Deferred[None]] = []
        self._closers: list[Callable[[], Work]] = []
        self._readers: dict[str, PoolReader] = {}  # by job manager
        self.summary: PoolSummary | None = None
        """The last good summary, or None until a pool is first read. For publishing, use `public_summary`."""
        self.problem: str | None = None
        """Why the last refresh failed. It may name internal addresses."""
        self.use_history: dict[str, UseHistory] = {}
        """Each pool's last day, by job manager. `HistoryFile` keeps it across restarts."""
        self._gateway_status: Callable[[], SiteStatus] = SiteStatus
        self._public: PoolSummary | None = None
        self._public_status: SiteStatus | None = None  # the status in `_public`; None after each new summary

    async def reconfigure(self, settings: InfoSettings, sources: Sequence[SlotSource], site: Site) -> None:
        """Use new settings, and wait a few seconds for a summary that follows them. Until then the last one stays."""
        if (settings, sources, site) == (self._settings, self._sources, self._site):
            return
        await self.stopService()
        self._settings, self._sources, self._site = settings, sources, site
        self.startService()
        await self.wait_for_first_summary()

    def follow_gateway(self, status: Callable[[], SiteStatus]) -> None:
        """Set the function that returns the gateway's own status. It is called often, so it must be quick."""
        self._gateway_status = status

    def status(self) -> SiteStatus:
        """Return the site's current status: the gateway's own, plus the daemons that the monitor cannot reach."""
        gateway = self._gateway_status()
        if not self._sources and not self._site.fork_enabled:
            return SiteStatus(ServingState.CLOSED)
        failing = {daemon for reader in self._readers.values() for daemon in reader.unreachable}
        # The gateway does not say which batch system has failed it, so that counts only if there is no choice.
        if gateway.unreachable and len(self._sources) == 1:
            failing.add(SYSTEM_KINDS[self._sources[0].manager].holds_jobs)
        return replace(gateway, unreachable=tuple(daemon for daemon in Daemon if daemon in failing))

    def schedds_down(self) -> set[str]:
        """Name those of HTCondor's schedds that did not answer their last ping."""
        return set(self._readers["condor"].schedds_down) if "condor" in self._readers else set()

    def public_summary(self) -> PoolSummary | None:
        """Return the summary with the site's current status. It is the same object until either of them changes."""
        if self.summary is None:
            return None
        status = self.status()
        if status != self._public_status:
            self._public, self._public_status = status.applied_to(self.summary), status
        return self._public

    def why_no_summary(self) -> str:
        """Say why there is no summary yet, in words for anyone to read."""
        reasons = [
            PROBLEMS[reader.kind.lists_machines] if reader.problem else f"{reader.kind.title} is being asked"
            for reader in self._readers.values()
        ]
        if refusal := REFUSALS.get(self.status().serving_state):
            reasons.append(refusal)
        return f"No summary of the pool yet: {'; '.join(reasons)}"

    def subscribe(self, subscriber: Callable[[PoolSummary], object]) -> None:
        """Call `subscriber` with each new value of `summary`."""
        self._subscribers.append(subscriber)

    async def ready(self) -> PoolSummary:
        """Wait until there is a summary, and return it."""
        while self.summary is None:
            await self._published.wait()
        return self.summary

    async def wait_for_first_summary(self) -> None:
        """Wait a few seconds until each batch system has been read once, or has failed."""

        async def all_tried() -> None:
            for reader in list(self._readers.values()):
                while not reader.has_tried:
                    await self._published.wait()

        if not all(reader.has_tried for reader in self._readers.values()):
            await with_timeout(self._reactor, _FIRST_SUMMARY_WAIT_SECONDS, all_tried())

    async def refresh_now(self) -> None:
        """Read the pools now, unless they have just been read. Concurrent callers share one reading."""
        readers = list(self._readers.values())
        # A batch system that is down must not delay the answers about another.
        for reader in [reader for reader in readers if not reader.problem] or readers:
            await reader.refresh(unless_within=_STILL_FRESH_SECONDS)

    def startService(self) -> None:
        super().startService()
        settings, earlier, self._readers = self._settings, self._readers, {}
        if not self._sources:
            self._publish(summarise_without_pool(local_head_node(), Setup(self._site, settings), time.time()))
            self._repeat(self._renew_head_node, settings.refresh_seconds)
            return
        for source in self._sources:
            setup = Setup(self._site.served_by(source.manager), settings, source.overrides, source.manager)
            reader = self._readers[source.manager] = PoolReader(self._reactor, source, setup, self._on_read)
            if source.manager in earlier:
                reader.take_over(earlier[source.manager])
        for reader in self._readers.values():
            self._closers.append(reader.stop)
            self._repeat(reader.refresh, settings.refresh_seconds)
        for source in self._sources:
            for schedd in source.schedds:
                ping = partial(self._readers[source.manager].ping, schedd)
                self._repeat(ping, min(_PING_INTERVAL_SECONDS, settings.refresh_seconds))
        interval, first = settings.advertise_seconds, self._readers[self._sources[0].manager]
        lifetime = int(_RENEWALS_PER_LIFETIME * interval + settings.timeout_seconds)
        for collector in settings.central_collectors:
            advertiser = Advertiser(collector, first.new_worker(type(None)), interval, lifetime)
            self._closers.append(advertiser.stop)
            self._repeat(partial(self._advertise, advertiser), min(_STATUS_INTERVAL_SECONDS, interval))

    def stopService(self) -> Deferred[list[None]]:
        super().stopService()
        loops, closers, self._loops, self._closers = self._loops, self._closers, [], []
        for loop in loops:
            loop.cancel()
        return gatherResults([Deferred.fromCoroutine(close()) for close in closers])

    def _repeat(self, step: Callable[[], Work], seconds: float) -> None:
        self._loops.append(every(self._reactor, seconds, step, now=True))

    async def _renew_head_node(self) -> None:
        """Give the summary of a site with no pool a new date, or GLUE's readers would take it for expired."""
        if self.summary:
            self.summary, self._public_status = replace(self.summary, taken_at=time.time()), None

    async def _advertise(self, advertiser: Advertiser) -> None:
        await self.ready()
        await self.wait_for_first_summary()
        if summary := self.public_summary():
            await advertiser.renew_if_due(summary)

    def _on_read(self) -> None:
        """Publish what is known, as soon as any batch system has answered."""
        readers = self._readers.values()
        self.problem = "; ".join(reader.problem for reader in readers if reader.problem) or None
        if any(reader.summary for reader in readers):
            self._publish(merged([reader.latest() for reader in readers], self._site))
        else:
            self._published.fire()

    def _record_use(self, pool: PoolSummary) -> None:
        busy = {platform.name: platform.cores.busy for platform in pool.platforms}
        total = {platform.name: platform.cores.total for platform in pool.platforms}
        history = self.use_history.get(pool.manager, UseHistory())
        self.use_history[pool.manager] = history.with_reading(pool.taken_at, busy, total)

    def _publish(self, summary: PoolSummary) -> None:
        self.summary = summary
        self._public_status = None
        for pool in summary.pools:
            if pool.health is Health.OK:
                self._record_use(pool)
        for subscriber in self._subscribers:
            with log.failuresHandled("A subscriber to the pool's summary failed"):
                subscriber(summary)
        # Fire this last: a job that waited for the first summary must be checked by an agent that already has it.
        self._published.fire()
