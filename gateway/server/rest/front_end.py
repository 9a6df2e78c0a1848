"""The HTTPS port, put together."""

from twisted.web.resource import Resource
from twisted.web.server import Site

from gateway.server.rest import health, pool
from gateway.server.rest.actions import Actions
from gateway.server.rest.api import Api
from gateway.server.rest.arc.delegations import DelegationCalls
from gateway.server.rest.arc.jobs import JobCalls
from gateway.server.rest.arc.session import SessionCalls
from gateway.server.rest.arc.site_info import SiteCalls
from gateway.server.rest.auth import Authenticator
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.delegations import DelegationStore
from gateway.server.rest.exchange import Channel, Exchange
from gateway.server.rest.files import FileCalls
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Router
from gateway.server.rest.routes import Handlers, routes
from gateway.server.rest.submissions import RestSubmissions
from gateway.server.services import Core
from infoprovider.support.background import every, in_background
from infoprovider.support.reactor import Reactor

_TIDY_SECONDS = 600


class _Site(Site):
    protocol = Channel  # type: ignore[assignment]
    displayTracebacks = False
    noisy = False

    def __init__(self, router: Router, pages: Resource, seconds: float) -> None:
        super().__init__(pages, Exchange, timeout=seconds)
        self._router = router

    def handle(self, exchange: Exchange) -> None:
        in_background(self._router.serve(exchange))

    def acceptableProtocols(self) -> list[bytes]:
        return [b"http/1.1"]

    def log(self, request: object) -> None:
        """Decisions are audited where they are made, and a request's line may hold secrets."""


async def open_rest_front_end(reactor: Reactor, core: Core) -> None:
    config = core.config
    pages = Resource()
    pool.mount(pages, reactor, core.monitor)
    health.mount(pages, reactor, core)
    table = routes(await _handlers(reactor, core))
    router = Router(table, Authenticator(reactor, core.access, config.tokens), config.limits.request_mib << 20)
    site = _Site(router, pages, config.limits.request_seconds)
    await core.launcher.listen(config.gateway.https_port, core.connections.serve(site, core.host.tls_context))


async def _handlers(reactor: Reactor, core: Core) -> Handlers:
    delegations = DelegationStore(reactor, core)
    await delegations.load()
    every(reactor, min(_TIDY_SECONDS, core.config.gateway.retention_seconds), delegations.expire)
    reader, bulk, files = Reader(reactor), Bulk(reactor, core), FileCalls(reactor, core)
    submissions, actions = RestSubmissions(core, reader, delegations), Actions(core, bulk, delegations)
    return Handlers(
        Api(core, bulk, submissions, actions),
        files,
        JobCalls(core, reader, bulk, submissions, actions),
        SessionCalls(files),
        DelegationCalls(core, bulk, delegations),
        SiteCalls(core),
    )
