"""The REST front end: everything on the HTTPS port."""

from gateway.config import Config
from gateway.launcher.link import Launcher
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.server.connections import Connections
from gateway.server.health import Health
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.arrays import Arrays
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.input_stores import InputStores
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from gateway.server.listener import Listener
from gateway.server.rest.actions import Actions
from gateway.server.rest.api import Api
from gateway.server.rest.arc.delegations import DelegationCalls
from gateway.server.rest.arc.diagnostics import Diagnostics
from gateway.server.rest.arc.jobs import JobCalls
from gateway.server.rest.arc.session import SessionCalls
from gateway.server.rest.arc.site_info import SiteInfo
from gateway.server.rest.auth import Authenticator
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.delegations import DelegationStore
from gateway.server.rest.drafts import UploadDrafts
from gateway.server.rest.exchange import HttpSite
from gateway.server.rest.file_access import FileAccess
from gateway.server.rest.files import FileCalls
from gateway.server.rest.health import HealthPages
from gateway.server.rest.inputs import InputCalls
from gateway.server.rest.many_files import ManyFileCalls
from gateway.server.rest.pool import PoolPages
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Router
from gateway.server.rest.routes import Handlers, routes
from gateway.server.rest.submissions import RestSubmissions
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import Periodic, ServiceTree

_EXPIRE_SECONDS = 600


class RestFrontEnd(ServiceTree):
    """The service that connects the handlers to the router and listens on the HTTPS port."""

    def __init__(
        self,
        reactor: Reactor,
        config: Config,
        launcher: Launcher,
        connections: Connections,
        host: HostCredential,
        access: Access,
        delegations: Delegations,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        arrays: Arrays,
        intake: Intake,
        job_control: JobControl,
        agents: Agents,
        input_stores: InputStores,
        monitor: PoolMonitor,
        health: Health,
    ) -> None:
        proxies = DelegationStore(database=database, config=config)
        reader, bulk = Reader(reactor), Bulk(reactor, config.limits.bulk_ids, store, database)
        drafts = UploadDrafts(reactor, config, agents)
        file_access = FileAccess(job_control, lifecycle, agents, input_stores, config)
        files = FileCalls(reactor, database, job_control, lifecycle, file_access, drafts, config)
        submissions = RestSubmissions(config, host, store, intake, reader, proxies)
        actions = Actions(job_control, database, lifecycle, arrays, access, intake, bulk, proxies)
        diagnostics = Diagnostics(job_control, database)
        api = Api(store, job_control, database, bulk, submissions, actions)
        handlers = Handlers(
            api,
            files,
            ManyFileCalls(api, file_access, bulk),
            InputCalls(file_access, database, lifecycle, input_stores, config),
            JobCalls(store, job_control, diagnostics, proxies, reader, bulk, submissions, actions),
            SessionCalls(files, job_control, diagnostics),
            DelegationCalls(access, delegations, job_control, store, bulk, proxies),
            SiteInfo(config, monitor, store.tally),
            PoolPages(reactor, monitor, store.tally),
            HealthPages(monitor, store, host, health),
        )
        authenticator = Authenticator(reactor, access)
        router = Router(routes(handlers), authenticator, config.limits.request_mib << 20)
        site = HttpSite(reactor, router.serve, config.limits.request_seconds)
        super().__init__(
            proxies,
            drafts,
            Periodic(reactor, min(_EXPIRE_SECONDS, config.gateway.retention_seconds), proxies.expire),
            Listener(launcher, config.gateway.https_port, connections.serve(site, host.tls_context)),
        )
