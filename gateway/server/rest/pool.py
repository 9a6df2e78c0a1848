"""The public pages about the pool: the status page at `/`, and the other formats under `/info/`."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from http import HTTPStatus

from twisted.internet.threads import deferToThreadPool

from gateway.server.jobs.tally import JobTally
from gateway.server.rest.exchange import TEXT
from gateway.server.rest.router import Call
from infoprovider.formats import status_page
from infoprovider.formats.catalog import Format
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.summary import PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock

# A browser shows XML and plain text with a style of its own, which this has to allow.
_POLICY_FOR_DATA = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class _Rendered:
    """A page, and what it was made from."""

    summary: PoolSummary
    second: int  # since the epoch
    jobs: GridJobs
    body: bytes


class PoolPages:
    """Serves the pool summary. Each format is rendered in a thread when it is first requested, and then cached."""

    def __init__(self, reactor: Reactor, monitor: PoolMonitor, tally: JobTally) -> None:
        self._reactor = reactor
        self._monitor = monitor
        self._tally = tally
        self._locks: defaultdict[Format, Lock] = defaultdict(Lock)
        self._cache: dict[Format, _Rendered] = {}

    async def serve(self, page: Format, call: Call) -> None:
        exchange, summary = call.exchange, self._monitor.public_summary()
        exchange.setHeader("Cache-Control", "no-cache")
        exchange.setHeader("X-Content-Type-Options", "nosniff")
        is_html = page.media_type == status_page.MEDIA_TYPE
        exchange.setHeader(
            "Content-Security-Policy", status_page.CONTENT_SECURITY_POLICY if is_html else _POLICY_FOR_DATA
        )
        if summary:
            exchange.reply_page(HTTPStatus.OK, await self._render(page, summary), page.media_type)
            return
        exchange.setHeader("Retry-After", "5")
        reason = self._monitor.why_no_summary()
        if is_html:
            notice = status_page.render_notice("Waiting for the batch system", f"{reason}.", is_live=True)
            exchange.reply_page(HTTPStatus.SERVICE_UNAVAILABLE, notice, page.media_type)
        else:
            exchange.reply_page(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode(), TEXT)

    async def _render(self, page: Format, summary: PoolSummary) -> bytes:
        async with self._locks[page]:
            now = time.time()
            second, jobs = int(now), self._tally.counts(summary.vos)
            last = self._cache.get(page)
            if last and last.summary is summary:
                # Anyone may ask, so a page is made at most once a second, however fast the jobs change.
                is_unchanged = last.jobs == jobs and not page.states_age
                if is_unchanged or last.second == second:
                    return last.body
            threads = self._reactor.getThreadPool()
            counted = replace(summary, grid_jobs=jobs, use_history=dict(self._monitor.use_history))
            body = await deferToThreadPool(self._reactor, threads, page.render, counted, now)
            self._cache[page] = _Rendered(summary, second, jobs, body)
            return body
