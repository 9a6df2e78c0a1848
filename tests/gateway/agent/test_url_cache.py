"""An input from a URL is kept for its owner's later jobs, and its server is asked each time."""

import hashlib
import os
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from gateway.security.accounts import own_account, spool_dir
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import ThreadedServer
from tests.lab.rest import Rest

MIB = 1 << 20


class Origin:
    """Answers for one file as a server with ETags does. `statuses` has its answers."""

    def __init__(self):
        self.content = os.urandom(3 * MIB)
        self.statuses = []
        self.headers = {}
        self.is_allowed = True
        self.stops_after = None  # so many bytes of each answer
        self.on_answer = lambda: None

    def __call__(self, request):
        etag, content = f'"{hashlib.md5(self.content).hexdigest()}"', self.content
        status, headers = 200, {"ETag": etag}
        if not self.is_allowed:
            status, content = 403, b""
        elif request.headers["If-None-Match"] == etag:
            status, content = 304, b""
        elif request.headers["If-Range"] == etag:
            start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            status, content = 206, content[start:]
        self.statuses.append(status)
        self.on_answer()
        request.answer(status, content[: self.stops_after], headers | {"Content-Length": len(content)} | self.headers)


@pytest.fixture
def web():
    with FileServer() as server:
        yield server


@pytest.fixture
def origin(web):
    origin = web.tricks["/ref"] = Origin()
    origin.url = f"{web.url}/ref"
    return origin


def submit(rest, url, script="cp ref out"):
    return rest.submit(f'&(executable=/bin/sh)(arguments=-c "{script}")(file_stage_in=("{url}" ref))')


def fetched(rest, url):
    job = rest.wait(submit(rest, url))
    assert job["state"] == "done", job["failure"]
    return rest.file(job["id"], "out")


def test_jobs_that_start_together_download_a_file_once_and_each_get_their_own(rest, origin):
    origin.on_answer = lambda: time.sleep(0.05)
    ids = [submit(rest, origin.url, "cp ref out; echo spoilt >ref") for _ in range(5)]
    assert [rest.file(rest.wait(id)["id"], "out") for id in ids] == [origin.content] * 5
    assert fetched(rest, origin.url) == origin.content
    assert origin.statuses == [200, *[304] * 5]


def test_a_file_that_has_changed_is_downloaded_again(rest, origin):
    fetched(rest, origin.url)
    origin.content = b"new"
    assert [fetched(rest, origin.url) for _ in range(2)] == [b"new"] * 2
    assert origin.statuses == [200, 200, 304]


def test_a_job_gets_no_stored_file_once_its_server_refuses(rest, origin):
    fetched(rest, origin.url)
    origin.is_allowed = False
    job = rest.wait(submit(rest, origin.url))
    assert "403" in job["failure"]["message"]
    assert rest.get(f"/api/jobs/{job['id']}/files").json["files"] == []


def test_each_identity_downloads_a_file_itself(rest, origin, local_gateway, quick_credentials):
    with Rest(local_gateway, quick_credentials.ben) as ben:
        assert fetched(rest, origin.url) == fetched(ben, origin.url)
    assert origin.statuses == [200, 200]


def test_a_damaged_file_is_downloaded_again(rest, origin, local_gateway):
    fetched(rest, origin.url)
    name = hashlib.sha256(origin.content).hexdigest()
    (stored,) = spool_dir(own_account(), local_gateway.config).glob(f"store/*/{name}")
    stored.write_bytes(bytes(3 * MIB))
    assert [fetched(rest, origin.url) for _ in range(2)] == [origin.content] * 2
    assert origin.statuses == [200, 304, 200, 304]


@pytest.mark.parametrize("headers", [{"Cache-Control": "private, No-Store"}, {"ETag": 'W/"weak"'}])
def test_a_file_is_not_kept_if_its_server_forbids_that_or_cannot_vouch_for_it(rest, origin, web, headers):
    origin.headers = headers
    assert fetched(rest, origin.url) == fetched(rest, origin.url)
    assert [sent["If-None-Match"] for *_, sent in web.requests] == [None, None]


def test_a_file_is_not_kept_if_its_url_says_so(rest, origin, web):
    for _ in range(2):
        xrsl = f'&(executable=/bin/true)(inputfiles=(ref "{web.url};cache=no/ref"))'
        assert rest.wait(rest.submit(xrsl, language="xrsl"))["state"] == "done"
    assert origin.statuses == [200, 200]


def test_a_redirect_to_another_file_with_the_same_etag_is_noticed(rest, web):
    def serve(request):
        is_known = request.headers["If-None-Match"] == '"1"'
        request.answer(304 if is_known else 200, request.path.encode(), {"ETag": '"1"', "Content-Length": 2})

    for path in ("/a", "/b"):
        web.tricks |= {path: serve, "/latest": lambda request, to=path: request.answer(302, headers={"Location": to})}
        assert fetched(rest, f"{web.url}/latest") == path.encode()


def test_a_server_with_only_times_is_trusted_for_exactly_the_same_time(rest, tmp_path):
    answers = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code, size=None):
            answers.append((self.command, code))

    def publish(content, modified):
        (tmp_path / "ref").write_bytes(content)
        os.utime(tmp_path / "ref", (modified, modified))

    with ThreadedServer(partial(Handler, directory=tmp_path), None) as server:
        url = f"{server.url}/ref"
        publish(b"first", 2000)
        assert [fetched(rest, url) for _ in range(2)] == [b"first"] * 2
        assert answers == [("GET", 200), ("GET", 304), ("HEAD", 200)]
        publish(b"older", 1000)
        assert fetched(rest, url) == b"older"
        # A time that has not passed yet may be the time of the next change too.
        soon = time.time() + 100
        for content in (b"first", b"again"):
            publish(content, soon)
            assert fetched(rest, url) == content


def test_a_download_that_breaks_off_goes_on_from_there(rest, origin):
    origin.content, origin.stops_after = os.urandom(6 * MIB), MIB + MIB // 2
    assert fetched(rest, origin.url) == origin.content
    assert (origin.statuses[0], set(origin.statuses[1:])) == (200, {206})


def test_a_file_that_changes_while_it_is_downloaded_is_not_pieced_together(rest, origin):
    def change():
        origin.content = os.urandom(3 * MIB)
        origin.on_answer = lambda: setattr(origin, "stops_after", None)

    origin.stops_after, origin.on_answer = 2 * MIB, change
    assert fetched(rest, origin.url) == origin.content
