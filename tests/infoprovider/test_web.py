"""The public pages, over real sockets and in a real browser."""

import json
import shutil
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright
from twisted.internet.threads import deferToThreadPool
from twisted.web.resource import Resource
from twisted.web.server import Site

from gateway.server.rest.pool import SummaryResource, mount
from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.formats.catalog import FORMATS, Format
from tests.infoprovider.ads import HEAD, NOW, SITE, hostile_summary, recorded_summary
from tests.lab import need_programs

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def monitor():
    """What the pages read of a PoolMonitor, for a test to set."""
    monitor = SimpleNamespace(summary=recorded_summary(), problem=None, public_summary=lambda: monitor.summary)
    return monitor


@pytest.fixture
def root(reactor, monitor):
    mount(root := Resource(), reactor, monitor)
    return root


@pytest.fixture
def visit(reactor, run, root):
    """Serves the pages while `client(url)` runs in a thread."""

    async def session(client):
        port = reactor.listenTCP(0, Site(root, reactor=reactor), interface="127.0.0.1")
        try:
            url = f"http://127.0.0.1:{port.getHost().port}"
            return await deferToThreadPool(reactor, reactor.getThreadPool(), client, url)
        finally:
            await port.stopListening()

    return lambda client: run(session(client))


@pytest.fixture
def browse(visit):
    """Runs `test(page)` on the status page, which must fetch nothing else and log no error."""
    need_programs("chromium")

    def client(url, test):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
            page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
            requests, complaints = set(), []
            page.on("request", lambda request: requests.add(request.url))
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda complaint: complaints.append(complaint))
            page.goto(url)
            test(page)
            assert (requests, complaints) == ({f"{url}/"}, [])

    return lambda test: visit(lambda url: client(url, test))


def get(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.headers["Content-Type"], response.read()


def test_each_format_is_served_at_its_path_with_its_type(visit, monitor):
    served = visit(lambda url: {name: get(url + each.path) for name, each in FORMATS.items()})
    assert [media_type for media_type, _ in served.values()] == [each.media_type for each in FORMATS.values()]
    assert served["glue2-ldif"][1] == FORMATS["glue2-ldif"].render(monitor.summary, NOW)
    assert json.loads(served["json"][1])["machines"] == 7


def test_a_summary_is_rendered_once_however_often_it_is_asked_for(visit, reactor, root, monitor):
    rendered = []

    def render(summary, now):
        rendered.append(summary)
        return summary.health.encode()

    root.putChild(b"health", SummaryResource(reactor, monitor, Format("health", "", "text/plain", render, False)))

    def client(url):
        before = [get(f"{url}/health")[1] for _ in range(3)]
        monitor.summary = monitor.summary.degraded("no answer")
        return [*before, get(f"{url}/health")[1]]

    assert visit(client) == [b"ok", b"ok", b"ok", b"degraded"]
    assert len(rendered) == 2


def test_before_the_first_answer_there_is_a_reason_and_no_figures(visit, monitor):
    monitor.summary, monitor.problem = None, "no answer within 20 s"

    def client(url):
        with pytest.raises(urllib.error.HTTPError) as caught:
            get(f"{url}/info/summary.json")
        with caught.value as response:
            return response.code, response.read()

    assert visit(client) == (503, b"No summary of the pool yet: the pool cannot be read from its collector\n")


def test_a_visitor_sees_each_platform_and_copies_a_recipe(browse, monitor):
    def test(page):
        widths = [bar.bounding_box()["width"] for bar in page.locator("#platform-debian12-x86_64 rect").all()[:2]]
        assert widths[0] / widths[1] == pytest.approx(3 / 7, rel=0.02)
        assert page.get_by_role("img", name="cores busy").count() == 6
        assert "Only 10 of the pool's 23 cores" in page.get_by_role("region", name="The head node").inner_text()
        page.get_by_role("button", name="Copy the recipe for windowsxp-i386").press("Enter")
        page.get_by_text("Copied", exact=True).wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == monitor.summary.platforms[-1].recipe
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    browse(test)


def test_the_page_shows_odd_text_staleness_and_the_lack_of_a_pool_for_what_they_are(browse, monitor):
    monitor.summary = hostile_summary().degraded("no answer")

    def test(page):
        assert "Degraded: no answer" in page.locator("#freshness").inner_text()
        assert "<script>alert(1)</script>" in page.locator("main").text_content()
        monitor.summary = summarise_without_pool(HEAD, Setup(SITE), NOW)
        page.reload()
        assert "There is no HTCondor pool" in page.locator("#freshness").inner_text()
        assert page.get_by_role("heading").all_inner_texts() == ["ce.example", "The head node", "AlmaLinux 9 x86_64"]

    browse(test)
