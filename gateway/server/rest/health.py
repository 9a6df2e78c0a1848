"""`/health` and `/metrics`. They are public, so they name no user, path or address."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.model.encoding import encode
from gateway.server import audit
from gateway.server.health import Health, Kind
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.store import JobStore
from gateway.server.rest.exchange import JSON
from gateway.server.rest.router import Call
from infoprovider.model.status import REFUSALS, SiteStatus
from infoprovider.model.summary import Daemon, ServingState
from infoprovider.monitor import PoolMonitor


class HealthPages(Collector):
    """Serves both pages, and collects the gateway's own metrics for Prometheus's library."""

    def __init__(self, monitor: PoolMonitor, store: JobStore, host: HostCredential, health: Health) -> None:
        self._monitor = monitor
        self._store = store
        self._host = host
        self._health = health
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def health(self, call: Call) -> None:
        """Reply 503 if no job would be accepted. Other problems are reported, but the reply is 200."""
        summaries = dict.fromkeys((problem.kind, problem.summary) for problem in self._health.problems())
        problems = [{"kind": kind, "summary": summary} for kind, summary in summaries]
        status = self._monitor.status()
        refusal = REFUSALS.get(status.serving_state)
        unreachable = [name for name, is_down in _daemons(status).items() if is_down]
        if refusal:
            code, health = HTTPStatus.SERVICE_UNAVAILABLE, "closed"
        else:
            code, health = HTTPStatus.OK, "degraded" if problems else "ok"
        reason = refusal or "; ".join(summary for _, summary in summaries) or None
        body = encode({"status": health, "reason": reason, "unreachable": unreachable, "problems": problems})
        call.exchange.reply_page(code, body + b"\n", JSON)

    async def metrics(self, call: Call) -> None:
        # The metrics matter most when the store hangs or fails.
        if not any(problem.kind is Kind.STORE for problem in self._health.problems()):
            with suppress(sqlite3.Error):
                await self._store.usage_counters.update()
        call.exchange.reply_page(HTTPStatus.OK, generate_latest(self._registry), CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        """Yield the current metrics. The registry calls this for each request."""
        events = CounterMetricFamily("gridgate_events", "Audited events", labels=["event", "detail"])
        for labels, count in audit.counts.items():
            events.add_metric(labels, count)
        yield events
        jobs = GaugeMetricFamily("gridgate_jobs", "Jobs that have not ended", labels=["queue", "state", "vo"])
        for kind, count in self._store.tally.by_state.items():
            jobs.add_metric(kind, count)
        yield jobs
        for name, totals in self._store.usage_counters.totals.items():
            used = CounterMetricFamily(f"gridgate_usage_{name}", "Of the jobs that have ended", labels=["queue", "vo"])
            for labels, total in totals.items():
                used.add_metric(labels, total)
            yield used
        problems = GaugeMetricFamily("gridgate_problems", "What keeps jobs from moving", labels=["kind"])
        found = Counter(problem.kind for problem in self._health.problems())
        for each in Kind:
            problems.add_metric([each], found[each])
        yield problems
        status = self._monitor.status()
        accepting = status.serving_state is ServingState.PRODUCTION
        yield GaugeMetricFamily("gridgate_accepting", "Whether new jobs are taken", accepting)
        unreachable = GaugeMetricFamily("gridgate_unreachable", "Whether a daemon fails to answer", labels=["daemon"])
        for daemon, is_down in _daemons(status).items():
            unreachable.add_metric([daemon], is_down)
        yield unreachable
        yield GaugeMetricFamily("gridgate_host_certificate_expiry_seconds", "Since the epoch", self._host.expires)
        if summary := self._monitor.summary:
            age = summary.age(time.time())
            yield GaugeMetricFamily("gridgate_pool_summary_age_seconds", "Since the pool was last read", age)
            cores = GaugeMetricFamily("gridgate_pool_cores", "Cores in the pool", labels=["platform", "use"])
            for platform in summary.platforms:
                for use in ("busy", "free", "unavailable"):
                    cores.add_metric([platform.name, use], getattr(platform.cores, use))
            yield cores


def _daemons(status: SiteStatus) -> dict[str, bool]:
    """Return whether each daemon fails to answer."""
    daemons = {str(daemon): daemon in status.unreachable for daemon in Daemon}
    return daemons | {f"schedd:{name}": not answers for name, answers in status.schedds.items()}
