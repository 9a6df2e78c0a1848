"""Tells the information provider what only the gateway knows."""

from collections.abc import Iterator

from gateway.security.access import Access
from gateway.server.health import Health, Kind, Problem
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.intake import Intake
from infoprovider.model.status import PROBLEMS, SiteStatus
from infoprovider.model.summary import Daemon
from infoprovider.monitor import PoolMonitor
from infoprovider.support.services import AsyncService


class SiteStatusReporter(AsyncService):
    """Gives the pool monitor the site's status each time that it publishes."""

    def __init__(self, intake: Intake, agents: Agents, monitor: PoolMonitor, access: Access, health: Health) -> None:
        self._intake = intake
        self._agents = agents
        self._monitor = monitor
        self._access = access
        self._health = health
        monitor.follow_gateway(self.status)

    def status(self) -> SiteStatus:
        unreachable = (Daemon.SCHEDD,) if self._agents.any_scheduler_down() else ()
        # The monitor adds the daemons' problems by itself.
        problems = tuple(summary for _, summary in self._health.summaries() if summary not in PROBLEMS.values())
        return SiteStatus(self._intake.serving_state(), unreachable, problems)

    def problems(self) -> Iterator[Problem]:
        """Yield the problems of the batch systems and of the access rules."""
        unreachable, details = self._monitor.status().unreachable, self._monitor.problem or "the gateway's log says why"
        for daemon in unreachable:
            yield Problem(Kind.SCHEDULER, PROBLEMS[daemon], details)
        if self._agents.any_scheduler_down() and not unreachable:
            yield Problem(Kind.SCHEDULER, "a scheduler does not answer, so its jobs wait", details)
        if self._access.problem:
            yield Problem(Kind.ACCESS, "the access rules cannot be read, so nobody is let in", self._access.problem)
