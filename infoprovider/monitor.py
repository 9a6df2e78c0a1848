"""The service that keeps the pool's summary fresh. Worker processes do the reading, so the reactor never blocks."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults
from twisted.logger import Logger

from infoprovider.advertiser import Advertiser
from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.model.platforms import local_head_node
from infoprovider.model.site import Site, TargetOverrides
from infoprovider.model.source import SlotSource
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, PoolSummary, ServingState
from infoprovider.requests import CountWaiting, PingSchedd, Survey
from infoprovider.settings import InfoSettings
from infoprovider.support.background import Work, every
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock, Signal, with_timeout
from infoprovider.support.worker import Worker, WorkerError

_COUNT_WAITING_TIMEOUT_SECONDS = 5
_PING_INTERVAL_SECONDS = 3
_PING_TIMEOUT_SECONDS = 10
_STATUS_INTERVAL_SECONDS = 1
_STILL_FRESH_SECONDS = 2
_FIRST_SUMMARY_WAIT_SECONDS = 3
_RENEWALS_PER_LIFETIME = 3
log = Logger()


class PoolMonitor(Service):
    """Reads the pool at intervals, tracks the site's status, and advertises to central collectors.

    If `source` is None there is no pool, and the summary shows only the head node.
    """

    def __init__(self, reactor: Reactor, settings: InfoSettings, source: SlotSource | None, site: Site) -> None:
        self._reactor = reactor
        self._configure(settings, source, site)
        self._subscribers: list[Callable[[PoolSummary], object]] = []
        self._published = Signal()
        self._loops: list[Deferred[None]] = []
        self._closers: list[Callable[[], Work]] = []
        self._survey_worker: Worker[PoolSummary] | None = None
        self._reading = Lock()
        self._read_at = float("-inf")
        self.summary: PoolSummary | None = None
        """The last good summary, or None until the pool is first read. For publishing, use `public_summary`."""
        self.problem: str | None = None
        """Why the last refresh failed. It may name internal addresses."""
        self._schedd_is_down = False
        self._gateway_status: Callable[[], SiteStatus] = SiteStatus
        self._public: PoolSummary | None = None
        self._public_status: SiteStatus | None = None  # the status in `_public`; None after each new summary

    def _configure(self, settings: InfoSettings, source: SlotSource | None, site: Site) -> None:
        self._setup = Setup(site, settings, source.overrides if source else TargetOverrides())
        self._settings = settings
        self._source = source

    async def reconfigure(self, settings: InfoSettings, source: SlotSource | None, site: Site) -> None:
        """Use new settings, and wait a few seconds for a summary that follows them. Until then the last one stays."""
        if (settings, source, site) == (self._settings, self._source, self._setup.site):
            return
        await self.stopService()
        self._configure(settings, source, site)
        published = with_timeout(self._reactor, _FIRST_SUMMARY_WAIT_SECONDS, self._published.wait())
        self.startService()
        await published

    def follow_gateway(self, status: Callable[[], SiteStatus]) -> None:
        """Set the function that returns the gateway's own status. It is called often, so it must be quick."""
        self._gateway_status = status

    def status(self) -> SiteStatus:
        """Return the site's current status: the gateway's own, plus the daemons that the monitor cannot reach."""
        gateway = self._gateway_status()
        failing = {Daemon.COLLECTOR: self.problem is not None, Daemon.SCHEDD: self._schedd_is_down}
        unreachable = tuple(daemon for daemon in Daemon if failing[daemon] or daemon in gateway.unreachable)
        if self._source is None and not self._setup.site.fork_enabled:
            return SiteStatus(ServingState.CLOSED)
        return SiteStatus(gateway.serving_state, unreachable)

    def public_summary(self) -> PoolSummary | None:
        """Return the summary with the site's current status. It is the same object until either of them changes."""
        if self.summary is None:
            return None
        status = self.status()
        if status != self._public_status:
            self._public, self._public_status = status.applied_to(self.summary), status
        return self._public

    def subscribe(self, subscriber: Callable[[PoolSummary], object]) -> None:
        """Call `subscriber` with each new value of `summary`."""
        self._subscribers.append(subscriber)

    async def ready(self) -> PoolSummary:
        """Wait until there is a summary, and return it."""
        while self.summary is None:
            await self._published.wait()
        return self.summary

    async def wait_for_first_summary(self) -> None:
        """Wait a few seconds for the first summary, unless reading the pool has already failed."""
        if not (self.summary or self.problem):
            await with_timeout(self._reactor, _FIRST_SUMMARY_WAIT_SECONDS, self.ready())

    async def refresh_now(self) -> None:
        """Read the pool now, unless it has just been read. Concurrent callers share one reading."""
        await self._refresh(unless_within=_STILL_FRESH_SECONDS)

    def startService(self) -> None:
        super().startService()
        if self._source is None:
            self._publish(summarise_without_pool(local_head_node(), self._setup, time.time()))
            self._repeat(self._renew_head_node, self._settings.refresh_seconds)
            return
        settings, module = self._settings, self._source.worker
        environment = os.environ | dict(self._source.environment)
        new_worker = partial(Worker, self._reactor, module, environment=environment, deadline=settings.timeout_seconds)
        self._survey_worker = new_worker(PoolSummary)
        self._closers.append(self._survey_worker.stop)
        self._repeat(self._refresh, settings.refresh_seconds)
        # The schedd has a worker of its own, so that a silent collector does not hide its state.
        ping_worker: Worker[None] = new_worker(type(None))
        self._closers.append(ping_worker.stop)
        self._repeat(partial(self._ping_schedd, ping_worker), min(_PING_INTERVAL_SECONDS, settings.refresh_seconds))
        interval = settings.advertise_seconds
        lifetime = int(_RENEWALS_PER_LIFETIME * interval + settings.timeout_seconds)
        for collector in settings.central_collectors:
            advertiser = Advertiser(collector, new_worker(type(None)), interval, lifetime)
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
        if summary := self.public_summary():
            await advertiser.renew_if_due(summary)

    async def _ping_schedd(self, worker: Worker[None]) -> None:
        seconds = min(_PING_TIMEOUT_SECONDS, self._settings.timeout_seconds)
        try:
            await worker.call(PingSchedd(seconds), seconds)
        except WorkerError as error:
            if not self._schedd_is_down:
                log.warn("The schedd cannot be reached: {error}", error=error)
            self._schedd_is_down = True
        else:
            if self._schedd_is_down:
                log.info("The schedd can be reached again")
            self._schedd_is_down = False

    async def _refresh(self, unless_within: float = 0) -> None:
        """Read the pool, unless it was read in the last `unless_within` seconds."""
        async with self._reading:
            if self._survey_worker and self._reactor.seconds() - self._read_at >= unless_within:
                await self._read(self._survey_worker)
                self._read_at = self._reactor.seconds()

    async def _read(self, worker: Worker[PoolSummary]) -> None:
        try:
            summary = await worker.call(Survey(self._setup))
        except WorkerError as error:
            self._fail(f"cannot read the pool: {error}")
            return
        if self._has_vanished(summary):
            self._fail("the collector lists no machines; it may have just restarted")
            return
        seconds = min(_COUNT_WAITING_TIMEOUT_SECONDS, self._settings.timeout_seconds)
        # If the schedd fails, only the waiting jobs are unknown. The figures for the machines are still good.
        if not self._schedd_is_down:
            with suppress(WorkerError):
                summary = await worker.call(CountWaiting(summary, seconds), seconds)
        if self.problem:
            log.info("The pool can be read again")
        self.problem = None
        self._publish(summary)

    def _has_vanished(self, fresh: PoolSummary) -> bool:
        """Return whether the pool has suddenly become empty, and the grace period has not yet passed."""
        last = self.summary
        if last is None or not last.machines or fresh.machines:
            return False
        return last.age(fresh.taken_at) < self._settings.empty_grace_seconds

    def _fail(self, problem: str) -> None:
        """Record a failed refresh, and publish the last good summary as degraded."""
        if problem != self.problem:
            log.warn("{problem}", problem=problem)
        self.problem = problem
        if self.summary is not None:
            self._publish(self.summary.degraded(problem))

    def _publish(self, summary: PoolSummary) -> None:
        self.summary = summary
        self._public_status = None
        for subscriber in self._subscribers:
            with log.failuresHandled("A subscriber to the pool's summary failed"):
                subscriber(summary)
        # Fire this last: a job that waited for the first summary must be checked by an agent that already has it.
        self._published.fire()
