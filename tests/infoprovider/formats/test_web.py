"""The public pages, over real sockets."""

import json
import urllib.error
import urllib.request
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from twisted.internet.threads import deferToThreadPool

from gateway.server.jobs.tally import JobTally
from gateway.server.rest.auth import Scope
from gateway.server.rest.exchange import HttpSite
from gateway.server.rest.pool import PoolPages
from gateway.server.rest.router import Route, Router
from infoprovider.formats.catalog import FORMATS, Format
from infoprovider.model.grid_jobs import GridJobs
from tests.infoprovider.ads import NOW, recorded_summary


@pytest.fixture
def monitor():
    """What the pages read of a PoolMonitor, for a test to set."""
    monitor = SimpleNamespace(summary=recorded_summary(), use_history={}, public_summary=lambda: monitor.summary)
    return monitor


@pytest.fixture
def formats():
    return list(FORMATS.values())


@pytest.fixture
def visit(reactor, run, monitor, formats):
    """Serves the pages while `client(url)` runs in a thread."""

    async def session(client):
        pages = PoolPages(reactor, monitor, JobTally())
        routes = [Route("GET", page.path, Scope.PUBLIC, partial(pages.serve, page), "") for page in formats]
        port = reactor.listenTCP(0, HttpSite(reactor, Router(routes, None, 0).serve, 30), interface="127.0.0.1")
        try:
            url = f"http://127.0.0.1:{port.getHost().port}"
            return await deferToThreadPool(reactor, reactor.getThreadPool(), client, url)
        finally:
            await port.stopListening()

    return lambda client: run(session(client))


def get(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.headers["Content-Type"], response.read()


def test_each_format_is_served_at_its_path_with_its_type(visit, monitor):
    served = visit(lambda url: {name: get(url + each.path) for name, each in FORMATS.items()})
    assert [media_type for media_type, _ in served.values()] == [each.media_type for each in FORMATS.values()]
    counted = replace(monitor.summary, grid_jobs=GridJobs({}, {}))
    assert served["glue2-ldif"][1] == FORMATS["glue2-ldif"].render(counted, NOW)
    assert json.loads(served["json"][1])["machines"] == 7


def test_a_summary_is_rendered_once_however_often_it_is_asked_for(visit, formats, monitor):
    rendered = []

    def render(summary, now):
        rendered.append(summary)
        return summary.health.encode()

    formats.append(Format("health", "/health", "text/plain", render, False))

    def client(url):
        before = [get(f"{url}/health")[1] for _ in range(3)]
        monitor.summary = monitor.summary.degraded("no answer")
        return [*before, get(f"{url}/health")[1]]

    assert visit(client) == [b"ok", b"ok", b"ok", b"degraded"]
    assert len(rendered) == 2


def test_before_the_first_answer_there_is_a_reason_and_no_figures(visit, monitor):
    monitor.summary, monitor.why_no_summary = None, lambda: "No summary yet"

    def client(url):
        with pytest.raises(urllib.error.HTTPError) as caught:
            get(f"{url}/info/summary.json")
        with caught.value as response:
            return response.code, response.read()

    assert visit(client) == (503, b"No summary yet\n")
