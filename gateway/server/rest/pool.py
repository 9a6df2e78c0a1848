"""The public pages about the pool: the status page at `/`, and the other formats under `/info/`."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from http import HTTPStatus

from twisted.internet.threads import deferToThreadPool

from gateway.server.jobs.tally import JobTally
from gateway.server.rest.exchange import TEXT
from gateway.server.rest.router import Call
from infoprovider.formats.catalog import Format
from infoprovider.formats.status_page import CONTENT_SECURITY_POLICY
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.status import PROBLEMS
from infoprovider.model.summary import Daemon, PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock


def why_no_summary(monitor: PoolMonitor) -> str:
    reason = PROBLEMS[Daemon.COLLECTOR] if monitor.problem else "the collector is being asked"
    return f"No summary of the pool yet: {reason}"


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
        exchange.setHeader("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        if summary is None:
            exchange.setHeader("Retry-After", "5")
            exchange.reply_page(HTTPStatus.SERVICE_UNAVAILABLE, f"{why_no_summary(self._monitor)}\n".encode(), TEXT)
        else:
            exchange.reply_page(HTTPStatus.OK, await self._render(page, summary), page.media_type)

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
            threads, counted = self._reactor.getThreadPool(), replace(summary, grid_jobs=jobs)
            body = await deferToThreadPool(self._reactor, threads, page.render, counted, now)
            self._cache[page] = _Rendered(summary, second, jobs, body)
            return body
