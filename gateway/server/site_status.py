"""Tells the information provider what only the gateway knows."""

from collections.abc import Iterator

from gateway.security.access import Access
from gateway.server.health import Health, Kind, Problem
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.schedds import Schedds
from infoprovider.model.status import PROBLEMS, SiteStatus
from infoprovider.model.summary import Daemon
from infoprovider.monitor import PoolMonitor
from jobmanagers.backends import backend_of


class SiteStatusReporter:
    """Gives the pool monitor the site's status each time that it publishes."""

    def __init__(
        self, intake: Intake, agents: Agents, schedds: Schedds, monitor: PoolMonitor, access: Access, health: Health
    ) -> None:
        self._intake = intake
        self._agents = agents
        self._schedds = schedds
        self._monitor = monitor
        self._access = access
        self._health = health
        monitor.follow_gateway(self.status)

    def status(self) -> SiteStatus:
        unreachable = (Daemon.SCHEDD,) if self._has_lost_batch_system() else ()
        # The monitor adds the daemons' problems by itself.
        problems = tuple(summary for _, summary in self._health.summaries() if summary not in PROBLEMS.values())
        return SiteStatus(self._intake.serving_state(), unreachable, problems, self._schedds.answers())

    def _has_lost_batch_system(self) -> bool:
        down = set(map(backend_of, self._agents.managers_down()))
        if any(self._schedds.answers().values()):
            down.discard("condor")
        return bool(down)

    def problems(self) -> Iterator[Problem]:
        """Yield the problems of the batch systems and of the access rules."""
        unreachable, details = self._monitor.status().unreachable, self._monitor.problem or "the gateway's log says why"
        for daemon in unreachable:
            yield Problem(Kind.SCHEDULER, PROBLEMS[daemon], details)
        if self._has_lost_batch_system() and not unreachable:
            yield Problem(Kind.SCHEDULER, "a scheduler does not answer, so its jobs wait", details)
        for name, answers in self._schedds.answers().items():
            if not answers:
                yield Problem(Kind.SCHEDULER, f"the schedd {name} does not answer, so its jobs wait", details)
        if self._access.problem:
            yield Problem(Kind.ACCESS, "the access rules cannot be read, so nobody is let in", self._access.problem)
