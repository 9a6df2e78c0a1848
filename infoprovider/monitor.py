"""The service that keeps the pool's summary fresh, without ever making the reactor wait."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults
from twisted.logger import Logger

from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.condor.advertiser import Advertiser
from infoprovider.condor.requests import CountWaiting, PingSchedd, Survey
from infoprovider.model.platforms import local_head_node
from infoprovider.model.site import Site, TargetOverrides
from infoprovider.model.source import SlotSource
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, PoolSummary, ServingState
from infoprovider.settings import InfoSettings
from infoprovider.support.background import Work, every
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock, Signal, at_most
from infoprovider.support.worker import Worker, WorkerError

_SCHEDD_SECONDS = 5
_PING_INTERVAL_SECONDS = 3
_PING_TIMEOUT_SECONDS = 10
_STATUS_INTERVAL_SECONDS = 1
_MOMENT_SECONDS = 2
_FIRST_LOOK_SECONDS = 3
_RENEWALS_IN_A_LIFETIME = 3
log = Logger()


class PoolMonitor(Service):
    """With `source` None there is no pool, and the summary shows the head node alone."""

    def __init__(self, reactor: Reactor, settings: InfoSettings, source: SlotSource | None, site: Site) -> None:
        self._reactor = reactor
        self._setup = Setup(site, settings, source.overrides if source else TargetOverrides())
        self._settings = settings
        self._source = source
        self._subscribers: list[Callable[[PoolSummary], object]] = []
        self._published = Signal()
        self._loops: list[Deferred[None]] = []
        self._closers: list[Callable[[], Work]] = []
        self._surveyor: Worker[PoolSummary] | None = None
        self._reading = Lock()
        self._read_at = float("-inf")
        self.summary: PoolSummary | None = None
        """None until the collector first answers; after a failure, the last good one. Publish `public_summary`."""
        self.problem: str | None = None
        """Why the last refresh failed. It may name internal addresses."""
        self._schedd_is_down = False
        self._gateway_status: Callable[[], SiteStatus] = SiteStatus
        self._public: tuple[PoolSummary, SiteStatus, PoolSummary] | None = None  # the last, after what it was made from

    def follow_gateway(self, status: Callable[[], SiteStatus]) -> None:
        """`status` tells what the gateway knows and the monitor cannot. It is called often, so it must be quick."""
        self._gateway_status = status

    def status(self) -> SiteStatus:
        """The site's status at this moment."""
        gateway = self._gateway_status()
        failing = {Daemon.COLLECTOR: self.problem is not None, Daemon.SCHEDD: self._schedd_is_down}
        unreachable = tuple(daemon for daemon in Daemon if failing[daemon] or daemon in gateway.unreachable)
        if self._source is None and not self._setup.site.fork_enabled:
            return SiteStatus(ServingState.CLOSED)
        return SiteStatus(gateway.serving_state, unreachable)

    def public_summary(self) -> PoolSummary | None:
        """The summary with the site's status at this moment. It is the same object until either changes."""
        if self.summary is None:
            return None
        status = self.status()
        if self._public is None or self._public[0] is not self.summary or self._public[1] != status:
            self._public = self.summary, status, status.applied_to(self.summary)
        return self._public[2]

    def subscribe(self, subscriber: Callable[[PoolSummary], object]) -> None:
        """`subscriber` is called with each new value of `summary`."""
        self._subscribers.append(subscriber)

    async def ready(self) -> PoolSummary:
        """The summary, once there is one."""
        while self.summary is None:
            await self._published.wait()
        return self.summary

    async def first_look(self) -> None:
        """Just after the start, waits a little for a summary, unless the pool is already known to be out of reach."""
        if not (self.summary or self.problem):
            await at_most(self._reactor, _FIRST_LOOK_SECONDS, self.ready())

    async def look_again(self) -> None:
        """Reads the pool now, unless that was done a moment ago. Callers who come together share one reading."""
        await self._refresh(unless_within=_MOMENT_SECONDS)

    def startService(self) -> None:
        super().startService()
        if self._source is None:
            self._publish(summarise_without_pool(local_head_node(), self._setup, time.time()))
            return
        environment = os.environ | dict(self._source.environment)
        new_worker = partial(
            Worker, self._reactor, self._source.worker, environment=environment, deadline=self._settings.timeout_seconds
        )
        surveyor: Worker[PoolSummary] = new_worker(PoolSummary)
        self._closers.append(surveyor.stop)
        self._surveyor = surveyor
        self._repeat(self._refresh, self._settings.refresh_seconds)
        # The schedd has a worker of its own, so that a silent collector does not hide its state.
        pinger: Worker[None] = new_worker(type(None))
        self._closers.append(pinger.stop)
        self._repeat(partial(self._ping_schedd, pinger), min(_PING_INTERVAL_SECONDS, self._settings.refresh_seconds))
        interval = self._settings.advertise_seconds
        lifetime = int(_RENEWALS_IN_A_LIFETIME * interval + self._settings.timeout_seconds)
        for collector in self._settings.central_collectors:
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
        async with self._reading:
            if self._surveyor and self._reactor.seconds() - self._read_at >= unless_within:
                await self._read(self._surveyor)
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
        seconds = min(_SCHEDD_SECONDS, self._settings.timeout_seconds)
        # A schedd in trouble makes the waiting jobs unknown, and says nothing about the machines.
        if not self._schedd_is_down:
            with suppress(WorkerError):
                summary = await worker.call(CountWaiting(summary, seconds), seconds)
        if self.problem:
            log.info("The pool can be read again")
        self.problem = None
        self._publish(summary)

    def _has_vanished(self, fresh: PoolSummary) -> bool:
        last = self.summary
        if last is None or not last.machines or fresh.machines:
            return False
        return last.age(fresh.taken_at) < self._settings.empty_grace_seconds

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log.warn("{problem}", problem=problem)
        self.problem = problem
        if self.summary is not None:
            self._publish(self.summary.degraded(problem))

    def _publish(self, summary: PoolSummary) -> None:
        self.summary = summary
        for subscriber in self._subscribers:
            with log.failuresHandled("A subscriber to the pool's summary failed"):
                subscriber(summary)
        # Last, so that a job that waited for the first summary is checked by an agent that has seen it.
        self._published.fire()
