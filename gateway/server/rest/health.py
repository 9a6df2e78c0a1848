"""`/health` and `/metrics`. They are public, so they name no user, path or address."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from twisted.web import http
from twisted.web.resource import Resource
from twisted.web.server import Request

from gateway.model.encoding import encode
from gateway.server import audit
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.store import JobStore
from infoprovider.model.status import REFUSALS
from infoprovider.model.summary import Daemon, ServingState
from infoprovider.monitor import PoolMonitor


def mount(root: Resource, monitor: PoolMonitor, store: JobStore, host: HostCredential) -> None:
    root.putChild(b"health", _Health(monitor))
    root.putChild(b"metrics", _Metrics(_Figures(monitor, store, host)))


class _Health(Resource):
    """503 when no job would be taken. Trouble with the pool alone leaves the gateway working, and is only told."""

    def __init__(self, monitor: PoolMonitor) -> None:
        super().__init__()
        self._monitor = monitor

    def render_GET(self, request: Request) -> bytes:
        status = self._monitor.status()
        refusal = REFUSALS.get(status.serving_state)
        if refusal:
            word = "closed"
            request.setResponseCode(http.SERVICE_UNAVAILABLE)
        else:
            word = "degraded" if status.unreachable else "ok"
        request.setHeader("Content-Type", "application/json")
        return encode({"status": word, "reason": refusal, "unreachable": status.unreachable}) + b"\n"


class _Figures(Collector):
    def __init__(self, monitor: PoolMonitor, store: JobStore, host: HostCredential) -> None:
        self._monitor = monitor
        self._store = store
        self._host = host

    def collect(self) -> Iterator[Metric]:
        events = CounterMetricFamily("gridgate_events", "Audited events", labels=["event", "detail"])
        for labels, count in audit.counts.items():
            events.add_metric(labels, count)
        yield events
        jobs = GaugeMetricFamily("gridgate_jobs", "Jobs that have not ended", labels=["queue", "state"])
        for labels, count in Counter((job.queue, job.state) for job in self._store.live.values()).items():
            jobs.add_metric(labels, count)
        yield jobs
        status = self._monitor.status()
        accepting = status.serving_state is ServingState.PRODUCTION
        yield GaugeMetricFamily("gridgate_accepting", "Whether new jobs are taken", accepting)
        unreachable = GaugeMetricFamily("gridgate_unreachable", "Whether a daemon fails to answer", labels=["daemon"])
        for daemon in Daemon:
            unreachable.add_metric([daemon], daemon in status.unreachable)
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


class _Metrics(Resource):
    def __init__(self, figures: Collector) -> None:
        super().__init__()
        self._registry = CollectorRegistry()
        self._registry.register(figures)
        ProcessCollector(registry=self._registry)

    def render_GET(self, request: Request) -> bytes:
        request.setHeader("Content-Type", CONTENT_TYPE_LATEST)
        return generate_latest(self._registry)
