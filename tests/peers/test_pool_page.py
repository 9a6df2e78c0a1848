"""The status page in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from infoprovider.aggregate.counting import Setup, summarise_without_pool
from tests.infoprovider.ads import HEAD, NOW, SITE, hostile_summary
from tests.infoprovider.formats.test_web import formats, monitor, visit
from tests.lab import need_programs

__all__ = ["formats", "monitor", "visit"]  # fixtures

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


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
        assert "There is no batch system" in page.locator("#freshness").inner_text()
        assert page.get_by_role("heading").all_inner_texts() == ["ce.example", "The head node", "AlmaLinux 9 x86_64"]

    browse(test)
