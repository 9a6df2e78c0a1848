"""The HTTPS port, put together."""

from typing import Any

from twisted.web.resource import Resource
from twisted.web.server import Site

from gateway.core import Core
from gateway.web import health, pool


class _Site(Site):
    displayTracebacks = False
    noisy = False

    def log(self, request: object) -> None:
        """Decisions are audited where they are made, and a request's line may hold secrets."""


async def open_web_door(reactor: Any, core: Core) -> None:
    root = Resource()
    pool.mount(root, reactor, core.monitor)
    health.mount(root, reactor, core)
    site = _Site(root, timeout=core.config.limits.request_seconds)
    await core.launcher.listen(core.config.gateway.https_port, core.connections.serve(site, core.host.presenter))
