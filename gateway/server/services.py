"""The server as one tree of services, and the place where its parts are connected."""

import sqlite3
import time

from gateway.config import Config, ConfigError
from gateway.launcher.link import Launcher
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.server.access_admin import AccessAdmin
from gateway.server.accounting.apel import ApelPublisher
from gateway.server.accounting.events import EventRecorder
from gateway.server.accounting.retention import Retention
from gateway.server.admin_socket import AdminSocket
from gateway.server.audit import LogLimits
from gateway.server.backup import store_path
from gateway.server.connections import Connections
from gateway.server.gram.front_end import GramFrontEnd
from gateway.server.health import Health
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.account_folders import AccountFolders
from gateway.server.jobs.account_use import AccountUse
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.arrays import Arrays
from gateway.server.jobs.bans import BanEnforcer
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database, Reader
from gateway.server.jobs.deadlines import Deadlines
from gateway.server.jobs.dependencies import Dependencies
from gateway.server.jobs.input_stores import InputStores
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.pool_updates import PoolUpdates
from gateway.server.jobs.schedds import Schedds
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.store_file import check_not_lost
from gateway.server.jobs.stuck import StuckJobs
from gateway.server.jobs.tracker import Tracker
from gateway.server.reload import Reloader
from gateway.server.rest.front_end import RestFrontEnd
from gateway.server.site_status import SiteStatusReporter
from infoprovider.history_file import HistoryFile
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import Periodic, ServiceTree
from jobmanagers.faults import describe_error

RELOAD_SECONDS = 2
KEEP_LEASES_SECONDS = 3600
_COUNT_USAGE_SECONDS = 10  # so that a request for the metrics has few records to add


class Server(ServiceTree):
    """Creates and connects every part of the server.

    Once `startService` has finished, the ports are open and the stored jobs are being resumed.
    Making one, and starting it, raise `ConfigError` for what the site's admin must fix.
    """

    def __init__(self, reactor: Reactor, config: Config, launcher: Launcher) -> None:
        host = HostCredential(launcher, config.security)
        self.connections = connections = Connections(config.limits)
        delegations = Delegations()
        monitor = PoolMonitor(reactor, config.info, config.slot_sources(), config.site())

        check_not_lost(store_path(config), config.gateway.accounts_dir)
        self.database = database = Database(reactor, store_path(config))
        reader = Reader(reactor, database)
        apel = ApelPublisher(reactor, config, database, reader)
        self.store = store = JobStore(database)
        agents = Agents(reactor, config, launcher, store.live)
        lifecycle = Lifecycle(time.time, config, store, agents)
        schedds = Schedds(reactor, config, store, lifecycle, agents, monitor)
        lifecycle.choose_manager = schedds.choose
        arrays, dependencies = Arrays(reactor, store, lifecycle), Dependencies(store, lifecycle)
        agents.on_report, agents.on_agent_lost = arrays.on_report, lifecycle.resend
        agents.on_troubles_changed = lambda: reactor.callLater(0, lifecycle.start_waiting_jobs)
        self.account_use = account_use = AccountUse(database, reader)
        try:
            access = Access(config, account_use)
        except OSError as error:
            raise ConfigError(describe_error(error)) from None
        account_folders = AccountFolders(reactor, config, database, agents)
        intake = Intake(config, database, store, lifecycle, arrays, agents, monitor, account_folders)
        job_control = JobControl(reactor, store, lifecycle, agents)
        ban_enforcer = BanEnforcer(reactor, access, store, lifecycle, job_control)
        lifecycle.is_evidence = ban_enforcer.is_evidence
        lifecycle.subscribe(account_use.note)
        input_stores = InputStores(reactor, config, database, store, lifecycle, agents, access)
        account_use.store_owners = input_stores.owners
        access_admin = AccessAdmin(access, store, job_control, reader)
        tracker = Tracker(reactor, config, store, lifecycle, agents)
        self.reloader = Reloader(config, launcher, access, agents, lifecycle, schedds, tracker, monitor)
        self.health = health = Health(reactor)
        stuck_jobs = StuckJobs(time.time, store, lifecycle)
        site_status = SiteStatusReporter(intake, agents, schedds, monitor, access, health)
        for part in (intake, account_folders, database.damaged, agents, site_status, stuck_jobs, host):
            health.add(part.problems)

        super().__init__(
            LogLimits(reactor),
            host,
            Periodic(reactor, RELOAD_SECONDS, host.reload),
            Periodic(reactor, RELOAD_SECONDS, access.reload),
            database,
            reader,
            EventRecorder(database),
            store,
            schedds,
            Periodic(reactor, _COUNT_USAGE_SECONDS, store.usage_counters.update),
            apel,
            Retention(reactor, config, database, apel),
            agents,
            lifecycle,
            stuck_jobs,
            input_stores,
            account_folders,
            dependencies,
            Deadlines(reactor, store, lifecycle, agents, dependencies, stuck_jobs),
            PoolUpdates(config, database, monitor, agents),
            # The rules may have changed since the last run, so this comes before any stored job can start.
            ban_enforcer,
            arrays,
            Periodic(reactor, KEEP_LEASES_SECONDS, access.keep_leases),
            HistoryFile(reactor, monitor, config.gateway.own_dir / "use-history.json"),
            monitor,
            health,
            connections,
            GramFrontEnd(
                reactor,
                config,
                launcher,
                connections,
                host,
                access,
                delegations,
                database,
                store,
                lifecycle,
                intake,
                job_control,
                health,
            ),
            RestFrontEnd(
                reactor,
                config,
                launcher,
                connections,
                host,
                access,
                delegations,
                database,
                store,
                lifecycle,
                arrays,
                intake,
                job_control,
                agents,
                input_stores,
                monitor,
                health,
            ),
            AdminSocket(
                reactor,
                config,
                database,
                reader,
                store,
                lifecycle,
                intake,
                job_control,
                apel,
                access_admin,
                self.reloader,
                health,
            ),
            tracker,
        )

    async def start(self) -> None:
        try:
            await super().start()
        except sqlite3.Error as error:
            raise ConfigError(self.database.damaged.corruption or f"{self.database.path}: {error}") from None
