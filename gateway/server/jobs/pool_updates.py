"""Sends each new view of the pool to the agents, which check requests against it."""

import time
from dataclasses import replace

from gateway.config import Config
from gateway.model.encoding import decode, encode
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.database import Database
from infoprovider.model.summary import PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.services import AsyncService
from jobmanagers.pool_view import PoolMemory, PoolView


class PoolUpdates(AsyncService):
    """Follows the monitor, and stores the last view: after a power cut, some machines may return after the gateway."""

    def __init__(self, config: Config, database: Database, monitor: PoolMonitor, agents: Agents) -> None:
        self._away_seconds = max(backend.away_seconds for backend in config.backends().values())
        self._database = database
        self._monitor = monitor
        self._agents = agents

    async def start(self) -> None:
        stored = None
        for key, text in await self._database.read("SELECT only_row, view FROM pool"):
            with self._database.setting_aside("pool", "only_row", key):
                stored = decode(text, PoolView)
        if stored:
            # Jobs that come before the collector answers are planned on this view, but never refused on it.
            self._agents.update_pool(replace(stored, trusted_until=0))
        self._memory = PoolMemory(self._away_seconds, stored, time.time())
        self._monitor.subscribe(self._update)

    def _update(self, summary: PoolSummary) -> None:
        view = self._memory.view(summary)
        self._agents.update_pool(view)
        self._database.write("pool", "INSERT OR REPLACE INTO pool VALUES (1, ?)", encode(view).decode())
