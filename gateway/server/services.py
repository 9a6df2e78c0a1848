"""What both doors stand on, put together."""

import time
from dataclasses import dataclass, replace
from functools import partial

from gateway.config import Config, ConfigError
from gateway.launcher.link import LauncherLink
from gateway.model.encoding import decode, encode
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.server.connections import Connections
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.bans import BanEnforcer
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.deadlines import Deadlines
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.recovery import Recovery
from gateway.server.jobs.store import JobStore
from infoprovider.model.status import REFUSALS, SiteStatus
from infoprovider.model.summary import Daemon, PoolSummary, ServingState
from infoprovider.monitor import PoolMonitor
from infoprovider.support.background import every
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import describe_error
from jobmanagers.pool_view import PoolMemory, PoolView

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
    job_control: JobControl
    monitor: PoolMonitor


async def start_core(reactor: Reactor, config: Config, launcher: LauncherLink) -> Core:
    """Once this returns, every stored job can be asked about."""
    host = HostCredential(launcher, config.security)
    await host.load()
    try:
        access = Access(config)
    except OSError as error:
        raise ConfigError(describe_error(error)) from None
    every(reactor, RELOAD_SECONDS, host.reload)
    every(reactor, RELOAD_SECONDS, access.reload)

    database = Database(reactor, config.gateway.own_dir / "jobs.sqlite")
    store = JobStore(database)
    await store.load()
    agents = Agents(reactor, config, launcher)
    lifecycle = Lifecycle(time.time, config, store, agents)
    recovery = Recovery(database, store, lifecycle, agents)
    agents.on_report, agents.on_agent_lost = lifecycle.on_report, recovery.resume
    Deadlines(reactor, config, store, lifecycle, agents).start()

    async def check_agents() -> None:
        agents.check_agents(busy={job.account for job in store.live.values()})

    every(reactor, config.limits.request_seconds / 2, check_agents)

    monitor = PoolMonitor(reactor, config.info, config.slot_source(), config.site())
    await _show_agents_the_pool(reactor, config, database, monitor, agents)
    intake = Intake(config, database, store, lifecycle, agents, monitor)
    BanEnforcer(access, store, lifecycle).start()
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
        job_control=JobControl(reactor, store, lifecycle, agents, recovery),
        monitor=monitor,
    )


def _status(intake: Intake, agents: Agents) -> SiteStatus:
    unreachable = (Daemon.SCHEDD,) if agents.any_scheduler_down() else ()
    refusal = intake.refusal()
    if not refusal:
        return SiteStatus(ServingState.PRODUCTION, unreachable)
    if refusal == REFUSALS[ServingState.DRAINING]:
        return SiteStatus(ServingState.DRAINING, unreachable)
    return SiteStatus(ServingState.CLOSED, unreachable)


async def _show_agents_the_pool(
    reactor: Reactor, config: Config, database: Database, monitor: PoolMonitor, agents: Agents
) -> None:
    """The last view is stored, because after a power cut the gateway may be back before some of the machines."""
    stored = [decode(view, PoolView) for (view,) in await database.read("SELECT view FROM pool")]
    memory = PoolMemory(config.condor.away_seconds, next(iter(stored), None), time.time())
    for view in stored:
        # Jobs that are submitted before the collector answers are planned on this view, and never refused on it.
        agents.update_pool(replace(view, trusted_until=0))

    def show(summary: PoolSummary) -> None:
        view = memory.view(summary)
        agents.update_pool(view)
        database.write("pool", "INSERT OR REPLACE INTO pool VALUES (1, ?)", encode(view).decode())

    monitor.subscribe(show)
