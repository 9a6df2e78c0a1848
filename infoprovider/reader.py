"""Reads one batch system for the monitor, through worker processes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from twisted.internet.defer import Deferred, gatherResults
from twisted.logger import Logger

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.model.platforms import local_head_node
from infoprovider.model.slots import Slots
from infoprovider.model.source import SlotSource
from infoprovider.model.summary import SYSTEM_KINDS, Daemon, PoolSummary
from infoprovider.requests import CountWaiting, PingSchedd, Survey
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock
from infoprovider.support.worker import Worker, WorkerError

Reply = TypeVar("Reply")

_COUNT_WAITING_TIMEOUT_SECONDS = 5
_PING_TIMEOUT_SECONDS = 10
_WHILE_STARTING_SECONDS = 2
log = Logger()


class PoolReader:
    """Keeps one batch system's last good summary, and knows which of its daemons do not answer."""

    def __init__(self, reactor: Reactor, source: SlotSource, setup: Setup, on_read: Callable[[], None]) -> None:
        self._reactor = reactor
        self._source = source
        self._setup = setup
        self._on_read = on_read
        self._survey_worker = self.new_worker(PoolSummary)
        # Each schedd has a worker of its own, so that no other silent daemon hides its state.
        self._ping_workers: dict[str, Worker[None]] = {name: self.new_worker(type(None)) for name in source.schedds}
        self._reading = Lock()
        self._read_at = float("-inf")
        self.schedds_down: set[str] = set()
        self.kind = SYSTEM_KINDS[source.manager]
        self.summary: PoolSummary | None = None
        self.problem: str | None = None
        """Why the last refresh failed. It may name internal addresses."""

    def new_worker(self, reply_type: type[Reply]) -> Worker[Reply]:
        environment = os.environ | dict(self._source.environment)
        deadline = self._setup.settings.timeout_seconds
        return Worker(self._reactor, self._source.worker, reply_type, environment=environment, deadline=deadline)

    def take_over(self, earlier: "PoolReader") -> None:
        """Start from what the reader with the earlier settings knew."""
        self.summary, self.problem = earlier.summary, earlier.problem
        self.schedds_down = earlier.schedds_down & self._source.schedds.keys()

    @property
    def has_tried(self) -> bool:
        return self._read_at > float("-inf")

    @property
    def unreachable(self) -> set[Daemon]:
        none_answers = self.schedds_down.issuperset(self._source.schedds)
        failing = ((self.kind.lists_machines, self.problem), (self.kind.holds_jobs, none_answers))
        return {daemon for daemon, fails in failing if fails}

    def latest(self) -> PoolSummary:
        """Return the last good summary, or else one with no machines. It is degraded unless it is the newest."""
        summary = self.summary or summarise(Slots([]), local_head_node(), self._setup, time.time())
        if self.summary and not self.problem:
            return summary
        return summary.degraded(self.problem or f"the {self.kind.lists_machines} is being asked")

    async def stop(self) -> None:
        try:
            await self._survey_worker.stop()
        finally:
            await gatherResults([Deferred.fromCoroutine(worker.stop()) for worker in self._ping_workers.values()])

    async def ping(self, schedd: str) -> None:
        daemon = f"schedd {schedd}" if len(self._ping_workers) > 1 else self.kind.holds_jobs
        seconds = min(_PING_TIMEOUT_SECONDS, self._setup.settings.timeout_seconds)
        try:
            await self._ping_workers[schedd].call(PingSchedd(seconds, self._source.schedds[schedd]), seconds)
        except WorkerError as error:
            if schedd not in self.schedds_down:
                log.warn("The {daemon} cannot be reached: {error}", daemon=daemon, error=error)
            self.schedds_down.add(schedd)
            return
        was_down = schedd in self.schedds_down
        self.schedds_down.discard(schedd)
        if was_down:
            log.info("The {daemon} can be reached again", daemon=daemon)
        # Slurm's controller also lists the nodes, and after a restart it learns only bit by bit what they are.
        is_back = was_down and self.problem and self.kind.holds_jobs is self.kind.lists_machines
        if is_back or (self.summary and self.summary.cluster and self.summary.cluster.is_starting):
            await self.refresh(unless_within=0 if is_back else _WHILE_STARTING_SECONDS)

    async def refresh(self, unless_within: float = 0) -> None:
        """Read the pool, unless it was read in the last `unless_within` seconds."""
        async with self._reading:
            if self._reactor.seconds() - self._read_at < unless_within:
                return
            problem = await self._read()
            if problem and problem != self.problem:
                log.warn("{problem}", problem=problem)
            elif self.problem and not problem:
                log.info("The pool can be read again")
            self.problem, self._read_at = problem, self._reactor.seconds()
            self._on_read()

    async def _read(self) -> str | None:
        """Replace the summary, or return why that is not possible."""
        try:
            summary = await self._survey_worker.call(Survey(self._setup))
        except WorkerError as error:
            return f"cannot read the pool: {error}"
        if self._has_vanished(summary):
            return f"the {self.kind.lists_machines} lists no machines; it may have just restarted"
        seconds = min(_COUNT_WAITING_TIMEOUT_SECONDS, self._setup.settings.timeout_seconds)
        # If this fails, only the waiting jobs are unknown. The figures for the machines are still good.
        if paths := tuple(path for name, path in self._source.schedds.items() if name not in self.schedds_down):
            with suppress(WorkerError):
                summary = await self._survey_worker.call(CountWaiting(summary, seconds, paths), seconds)
        self.summary = summary
        return None

    def _has_vanished(self, fresh: PoolSummary) -> bool:
        """Return whether the pool has suddenly become empty, and the grace period has not yet passed."""
        last = self.summary
        if last is None or not last.machines or fresh.machines:
            return False
        return last.age(fresh.taken_at) < self._setup.settings.empty_grace_seconds
