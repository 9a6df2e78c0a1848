"""The HTTPS port, put together."""

from typing import Any

from twisted.web.resource import Resource
from twisted.web.server import Site

from gateway.core import Core
from gateway.web import health, pool
from gateway.web.api import Api
from gateway.web.arc.delegations import DelegationCalls
from gateway.web.arc.jobs import JobCalls
from gateway.web.arc.session import SessionCalls
from gateway.web.arc.site_info import SiteCalls
from gateway.web.bulk import Bulk
from gateway.web.delegations import DelegationStore
from gateway.web.exchange import Channel, Exchange
from gateway.web.files import Files
from gateway.web.orders import Orders
from gateway.web.reader import Reader
from gateway.web.router import Router
from gateway.web.routes import Handlers, routes
from gateway.web.submissions import Submissions
from gateway.web.visitors import Reception
from infoprovider.runtime.background import every, in_background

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


async def open_web_door(reactor: Any, core: Core) -> None:
    config = core.config
    pages = Resource()
    pool.mount(pages, reactor, core.monitor)
    health.mount(pages, reactor, core)
    table = routes(await _handlers(reactor, core))
    router = Router(table, Reception(reactor, core.access, config.tokens), config.limits.request_mib << 20)
    site = _Site(router, pages, config.limits.request_seconds)
    await core.launcher.listen(config.gateway.https_port, core.connections.serve(site, core.host.presenter))


async def _handlers(reactor: Any, core: Core) -> Handlers:
    delegations = DelegationStore(reactor, core)
    await delegations.load()
    every(reactor, min(_TIDY_SECONDS, core.config.gateway.retention_seconds), delegations.expire)
    reader, bulk, files = Reader(reactor), Bulk(reactor, core), Files(reactor, core)
    submissions, orders = Submissions(core, reader, delegations), Orders(core, bulk, delegations)
    return Handlers(
        Api(core, bulk, submissions, orders),
        files,
        JobCalls(core, reader, bulk, submissions, orders),
        SessionCalls(files),
        DelegationCalls(core, bulk, delegations),
        SiteCalls(core),
    )
