"""The public pages about the pool: the status page at `/`, and the other formats under `/info/`."""

import time
from collections import defaultdict
from http import HTTPStatus

from twisted.internet.threads import deferToThreadPool

from gateway.server.rest.exchange import TEXT
from gateway.server.rest.router import Call
from infoprovider.formats.catalog import Format
from infoprovider.formats.status_page import CONTENT_SECURITY_POLICY
from infoprovider.model.status import PROBLEMS
from infoprovider.model.summary import Daemon, PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock


def why_no_summary(monitor: PoolMonitor) -> str:
    reason = PROBLEMS[Daemon.COLLECTOR] if monitor.problem else "the collector is being asked"
    return f"No summary of the pool yet: {reason}"


class PoolPages:
    """Serves the pool summary. Each format is rendered in a thread when it is first requested, and then cached."""

    def __init__(self, reactor: Reactor, monitor: PoolMonitor) -> None:
        self._reactor = reactor
        self._monitor = monitor
        self._locks: defaultdict[Format, Lock] = defaultdict(Lock)
        self._cache: dict[Format, tuple[PoolSummary, int | None, bytes]] = {}  # the summary, its age, and the page

    async def serve(self, page: Format, call: Call) -> None:
        exchange, summary = call.exchange, self._monitor.public_summary()
        exchange.setHeader("Cache-Control", "no-cache")
        exchange.setHeader("X-Content-Type-Options", "nosniff")
        exchange.setHeader("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        if summary is None:
            exchange.setHeader("Retry-After", "5")
            exchange.reply_page(HTTPStatus.SERVICE_UNAVAILABLE, f"{why_no_summary(self._monitor)}\n".encode(), TEXT)
        else:
            exchange.reply_page(HTTPStatus.OK, await self._render(page, summary), page.media_type)

    async def _render(self, page: Format, summary: PoolSummary) -> bytes:
        async with self._locks[page]:
            now = time.time()
            age = int(summary.age(now)) if page.states_age else None
            cached_summary, cached_age, body = self._cache.get(page, (None, None, b""))
            if cached_summary is not summary or cached_age != age:
                body = await deferToThreadPool(self._reactor, self._reactor.getThreadPool(), page.render, summary, now)
                self._cache[page] = summary, age, body
            return body
