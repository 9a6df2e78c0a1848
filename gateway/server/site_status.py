"""Tells the information provider what only the gateway knows."""

from gateway.server.jobs.agents import Agents
from gateway.server.jobs.intake import Intake
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon
from infoprovider.monitor import PoolMonitor
from infoprovider.support.services import AsyncService


class SiteStatusReporter(AsyncService):
    """Gives the pool monitor the site's status each time that it publishes."""

    def __init__(self, intake: Intake, agents: Agents, monitor: PoolMonitor) -> None:
        self._intake = intake
        self._agents = agents
        monitor.follow_gateway(self.status)

    def status(self) -> SiteStatus:
        return SiteStatus(self._intake.serving_state(), (Daemon.SCHEDD,) if self._agents.any_scheduler_down() else ())
