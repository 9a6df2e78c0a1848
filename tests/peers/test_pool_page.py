"""The status page in a real browser."""

import re
import shutil
import time
from contextlib import contextmanager

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.model.history import UseHistory
from tests.infoprovider.ads import HEAD, NOW, SITE, hostile_summary
from tests.infoprovider.formats.test_web import formats, monitor, visit
from tests.lab import MACHINES, Gateway, Pool, need_programs, succeeded
from tests.lab.rest import Rest

__all__ = ["formats", "monitor", "visit"]  # fixtures

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HASTE = "const every = setInterval; window.setInterval = (work, pause) => every(work, pause / 20);"

expect.set_options(timeout=40_000)


@contextmanager
def opened(url):
    """The page, with its timers sped up. It must fetch nothing from elsewhere, and obey its own content policy."""
    need_programs("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], ignore_https_errors=True)
        page = context.new_page()
        page.add_init_script(HASTE)
        requests, complaints = set(), []
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(str(complaint)))
        page.goto(url)
        yield page
        assert [each for each in requests if not each.startswith((f"{url}/", "data:"))] == []
        assert [each for each in complaints if not each.startswith("Failed to load resource")] == []


@pytest.fixture
def browse(visit):
    def client(url, test):
        with opened(url) as page:
            test(page)

    return lambda test: visit(lambda url: client(url, test))


def test_a_visitor_sees_each_platform_and_copies_the_command_for_their_client(browse, monitor):
    name = "debian12-x86_64"
    earlier = UseHistory().with_reading(time.time() - 7200, {name: 10}, {name: 10})
    monitor.use_history = {"condor": earlier.with_reading(time.time(), {name: 3}, {name: 10})}

    def test(page):
        debian = page.locator(f"#platform-{name}")
        widths = [bar.bounding_box()["width"] for bar in debian.locator("rect").all()[:2]]
        assert widths[0] / widths[1] == pytest.approx(3 / 7, rel=0.02)
        assert debian.locator("path.busy").evaluate("path => path.getBBox().height") == 100
        assert "Last day: 65% busy" in debian.inner_text()
        assert "condorsubmit" not in page.locator("main").inner_text()
        assert page.get_by_role("img", name="cores busy").count() == 6
        assert "Only 10 of the pool's 23 cores" in page.get_by_role("region", name="The head node").inner_text()
        assert "runs on Debian 12 x86_64 (1 of 2 machines) or AlmaLinux 9 x86_64." in page.inner_text("#default")

        page.get_by_label("Globus").check()
        page.reload()
        copy = page.get_by_role("button", name="Copy the command for macos14-arm64")
        copy.press("Enter")
        expect(copy).to_have_text("Copied")
        assert re.match(r"globusrun .*\(platform=macos14-arm64\)", page.evaluate("navigator.clipboard.readText()"))
        page.context.clear_permissions()
        page.context.grant_permissions([])
        copy.click()
        expect(copy).to_contain_text("Copy failed")
        assert page.evaluate("getSelection().toString()").startswith("globusrun ")

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        monitor.summary = hostile_summary().degraded("no answer")
        expect(page.locator("header")).to_contain_text("Degraded: no answer")
        assert "<script>alert(1)</script>" in page.locator("main").text_content()
        monitor.summary = summarise_without_pool(HEAD, Setup(SITE), NOW)
        expect(page.locator("#default")).to_contain_text("There is no batch system")
        assert page.locator("article").count() == 0

    browse(test)


def test_the_page_stays_true_while_the_pool_changes_and_the_gateway_goes_away(start, credentials, alice, gate):
    pool = start(Pool([MACHINES["linux-a"]]))
    site = start(Gateway(credentials, pool, {"info": {"refresh_seconds": 0.3}}))
    rest = start(Rest(site, alice))
    with opened(site.url) as page:
        debian, header, lost = (page.locator(each) for each in ("#platform-debian12-x86_64", "header", "#lost"))
        expect(debian).to_contain_text("0 busy, 8 free")
        debian.locator("summary").click()

        rest.script(gate.wait, "(queue=condor)")
        rest.script(gate.wait, "(queue=fork)")
        rest.script("true", "(queue=condor)(condorsubmit=(hold true))")
        expect(debian).to_contain_text("1 busy, 7 free")
        expect(page.locator("#queue-condor dd")).to_have_text(["1", "0", "1", "0"])
        expect(page.locator("#queue-fork dd")).to_have_text(["1", "0", "0", "0"])
        expect(debian.locator(".recipe")).to_be_visible()
        assert alice.account not in page.content()
        gate.open()
        succeeded(site.gridgate("admin", "drain"))
        expect(header).to_contain_text("Draining: ")

        visitor = page.context.new_page()
        visitor.on("console", lambda message: complaints.append(message.text))
        complaints = []
        for link in page.locator("footer a").all():
            assert visitor.goto(site.url + link.get_attribute("href")).status in (200, 503)  # 503 is /health's
            assert visitor.evaluate("document.documentElement.innerText").strip()
        assert [each for each in complaints if "Content Security Policy" in each] == []
        assert visitor.goto(f"{site.url}/no/such/page").status == 404
        expect(visitor.get_by_role("link", name="the site's status page")).to_be_visible()
        visitor.close()

        site.stop()
        expect(lost).to_contain_text("This page has lost the gateway")
        pool.stop()
        site.start()
        expect(header).to_contain_text("No summary of the pool yet: the pool cannot be read from its collector")
        expect(lost).to_be_empty()
        assert pool.collector not in page.content()
        pool.start()
        expect(debian).to_contain_text("1 machine, 8 cores")


def test_the_chart_keeps_its_readings_when_the_gateway_restarts(start, credentials):
    site = start(Gateway(credentials, start(Pool([MACHINES["linux-a"]]))))
    with opened(site.url) as page:
        caption = page.locator("#platform-debian12-x86_64")
        expect(caption).to_contain_text("Last day: 0% busy")
        site.stop()
        path = site.state_dir / "gateway" / "use-history.json"
        saved = msgspec.json.decode(path.read_bytes(), type=dict[str, UseHistory])["condor"]
        cores = {"debian12-x86_64": 8000}
        path.write_bytes(msgspec.json.encode({"condor": saved.with_reading(time.time(), cores, cores)}))
        site.start()
        expect(caption).to_contain_text("Last day: 100% busy")
