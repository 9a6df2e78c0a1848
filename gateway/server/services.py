"""What both doors stand on, put together."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gateway.config import Config, ConfigError
from gateway.launcher.link import LauncherLink
from gateway.model.encoding import decode, encode
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.server.connections import Connections
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.bans import Bans
from gateway.server.jobs.control import Desk
from gateway.server.jobs.database import Database
from gateway.server.jobs.deadlines import Deadlines
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.recovery import Recovery
from gateway.server.jobs.store import JobStore
from infoprovider.model.status import REFUSALS, Status
from infoprovider.model.summary import Daemon, PoolSummary, ServingState
from infoprovider.monitor import PoolMonitor
from infoprovider.support.background import every
from jobmanagers.condor.placement.pool_view import PoolMemory, PoolView
from jobmanagers.faults import in_words

RELOAD_SECONDS = 2


@dataclass(frozen=True)
class Core:
    config: Config
    launcher: LauncherLink
    connections: Connections
    host: HostCredential
    access: Access
    delegations: Delegations
    database: Database
    store: JobStore
    agents: Agents
    lifecycle: Lifecycle
    recovery: Recovery
    intake: Intake
    desk: Desk
    monitor: PoolMonitor


async def start_core(reactor: Any, config: Config, launcher: LauncherLink) -> Core:
    """Once this returns, every stored job can be asked about."""
    host = HostCredential(launcher, config.security)
    await host.load()
    try:
        access = Access(config)
    except OSError as error:
        raise ConfigError(in_words(error)) from None
    every(reactor, RELOAD_SECONDS, host.reload)
    every(reactor, RELOAD_SECONDS, access.reload)

    database = Database(reactor, config.gateway.own_dir / "jobs.sqlite")
    store = JobStore(database)
    await store.load()
    agents = Agents(reactor, config, launcher)
    lifecycle = Lifecycle(time.time, config, store, agents)
    recovery = Recovery(database, store, lifecycle, agents)
    agents.on_news, agents.on_loss = lifecycle.hear, recovery.resume
    Deadlines(reactor, config, store, lifecycle, agents).start()

    async def make_rounds() -> None:
        agents.make_rounds(busy={job.account for job in store.live.values()})

    every(reactor, config.limits.request_seconds / 2, make_rounds)

    monitor = PoolMonitor(reactor, config.info, config.condor.config, config.condor.overrides, config.site())
    await _show_agents_the_pool(reactor, config, database, monitor, agents)
    intake = Intake(config, database, store, lifecycle, agents, monitor)
    Bans(access, store, lifecycle).start()
    monitor.follow_gateway(partial(_status, intake, agents))
    monitor.startService()

    return Core(
        config=config,
        launcher=launcher,
        connections=Connections(config.limits),
        host=host,
        access=access,
        delegations=Delegations(),
        database=database,
        store=store,
        agents=agents,
        lifecycle=lifecycle,
        recovery=recovery,
        intake=intake,
        desk=Desk(reactor, store, lifecycle, agents, recovery),
        monitor=monitor,
    )


def _status(intake: Intake, agents: Agents) -> Status:
    unreachable = (Daemon.SCHEDD,) if agents.any_trouble() else ()
    refusal = intake.refusal()
    if not refusal:
        return Status(ServingState.PRODUCTION, unreachable)
    if refusal == REFUSALS[ServingState.DRAINING]:
        return Status(ServingState.DRAINING, unreachable)
    return Status(ServingState.CLOSED, unreachable)


async def _show_agents_the_pool(
    reactor: Any, config: Config, database: Database, monitor: PoolMonitor, agents: Agents
) -> None:
    """The last view is stored, because after a power cut the gateway may be back before some of the machines."""
    stored = [decode(view, PoolView) for (view,) in await database.read("SELECT view FROM pool")]
    memory = PoolMemory(config.condor.away_seconds, next(iter(stored), None), time.time())
    for view in stored:
        # Jobs that are submitted before the collector answers are planned on this view, and never refused on it.
        agents.see_pool(replace(view, trusted_until=0))

    def show(summary: PoolSummary) -> None:
        view = memory.view(summary)
        agents.see_pool(view)
        database.write("pool", "INSERT OR REPLACE INTO pool VALUES (1, ?)", encode(view).decode())

    monitor.subscribe(show)
