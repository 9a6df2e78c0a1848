"""WebDAV, tokens, checksums, mirrors and a site's tools, against servers and programs that a test controls."""

import hashlib
import random
import re
from contextlib import suppress
from urllib.parse import urlsplit
from uuid import uuid4

import psutil
import pytest
from twisted.internet.defer import CancelledError, Deferred, gatherResults

from gateway.agent.storage_tools import tool_host
from gateway.checks.storage import tools as check_tools
from gateway.config import ConfigError, load
from gateway.model.request import Transfer
from gateway.net.http_exchange import ServerRefused, split_url
from jobmanagers.transfer_tool import TransferTool
from tests.lab import Gateway, wait_until
from tests.lab.file_server import FileServer
from tests.lab.mover import Mover
from tests.lab.reactor_thread import in_reactor

TOKEN = "head.claims.signature"
BEARER = f"Bearer {TOKEN}"
MD5 = f"md5:{hashlib.md5(b'good').hexdigest()}"


@pytest.fixture
def mover(reactor_use, credentials, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.agent.transfers.RETRY_PAUSES", (0, 0))
    return lambda **options: Mover(tmp_path / uuid4().hex, credentials.ca_dir, **options)


@pytest.fixture
def secure_server(credentials, start):
    return lambda: start(FileServer.of_host(credentials.host_cert, credentials.host_key))


@pytest.fixture
def door(secure_server):
    return secure_server()


@pytest.fixture
def plain(start):
    return start(FileServer())


@pytest.fixture
def result(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"good")
    return path


@pytest.fixture
def arrival(tmp_path):
    """A path in an empty folder."""
    (tmp_path / "inputs").mkdir()
    return tmp_path / "inputs/file"


def dav(server):
    return server.url.replace("http", "dav")


def redirect(url):
    return lambda request: request.answer(307, headers={"Location": url, "Content-Length": 0})


def wants_token(request):
    if request.headers["Authorization"] == BEARER:
        request.behave()
    else:
        request.answer(401)


def seen(server, header):
    return [headers[header] for _, _, headers in server.requests]


def script_tool(script):
    """A tool for the scheme lab, which runs a script with the URL in $1 and the file in $2."""
    command = ("sh", "-c", script, "sh", "{url}", "{file}")
    return (TransferTool(("lab",), download=command, upload=command),)


def test_webdav_has_the_default_ports_of_http():
    urls = [split_url(f"{scheme}://host/file") for scheme in ("dav", "davs", "DAVS")]
    assert [(url.port, url.secure) for url in urls] == [(80, False), (443, True), (443, True)]


def test_a_door_redirects_to_a_plain_pool_which_never_sees_the_token(mover, door, plain, result, arrival):
    door.tricks["/file"] = redirect(f"{plain.url}/pool?uuid=1")
    plain.files["/pool?uuid=1"] = b"stored"
    job = mover(token=TOKEN)

    job.move(result, f"{dav(door)}/file")
    job.move(f"{dav(door)}/file", arrival)

    assert (plain.uploads["/pool?uuid=1"], arrival.read_bytes()) == ([b"good"], b"stored")
    assert seen(door, "Expect") == ["100-continue", None]
    assert (seen(door, "Authorization"), seen(plain, "Authorization")) == ([BEARER] * 2, [None] * 2)
    assert all(agent.startswith("gridgate/") for agent in seen(door, "User-Agent") + seen(plain, "User-Agent"))


@pytest.mark.parametrize("status", [404, 409])
def test_only_the_missing_collections_are_made(mover, door, result, status):
    collections = {"/store/"}

    def storage(request):
        if re.sub("[^/]+/?$", "", request.path) not in collections:
            request.answer(status)
        elif request.command == "MKCOL":
            collections.add(request.path)
            request.answer(201)
        else:
            request.behave()

    door.tricks = dict.fromkeys(["/store/a/", "/store/a/b/", "/store/a/b/c/", "/store/a/b/c/file"], storage)
    mover().move(result, f"{dav(door)}/store/a/b/c/file")

    assert door.uploads == {"/store/a/b/c/file": [b"good"]}
    assert {path for _, path, _ in door.requests} == set(door.tricks)


def test_an_upload_reaches_servers_that_refuse_or_ignore_the_expect_header(mover, door, result, monkeypatch):
    monkeypatch.setattr("gateway.net.http_exchange._CONTINUE_SECONDS", 0.1)
    door.tricks["/refuses"] = lambda request: request.answer(417) if "Expect" in request.headers else request.behave()
    door.tricks["/ignores"] = lambda request: request.answer(201 if request.body() == b"good" else 400)
    for name in door.tricks:
        mover().move(result, dav(door) + name)
    assert door.asked == {"/refuses": 2, "/ignores": 1}
    assert door.uploads["/refuses"] == [b"good"]


def test_success_before_the_file_was_sent_is_a_failure(mover, door, result):
    door.tricks["/file"] = lambda request: request.answer(201)
    assert "before it had the whole file" in mover().failure(result, f"{dav(door)}/file")


def test_a_web_site_or_a_redirects_target_gets_the_token_only_if_it_demands_it(mover, door, secure_server, arrival):
    other = secure_server()
    other.files = {"/open": b"open", "/closed": b"closed"}
    other.tricks["/closed"] = wants_token
    door.tricks = {name: redirect(other.url + name) for name in other.files}
    job = mover(token=TOKEN)

    for base in (other.url, dav(door)):
        other.requests.clear()
        job.move(f"{base}/open", arrival)
        job.move(f"{base}/closed", arrival)
        assert seen(other, "Authorization") == [None, None, BEARER]


def test_the_token_is_never_sent_in_clear_text_nor_where_clear_text_leads(mover, door, plain, arrival):
    plain.tricks = {"/closed": wants_token, "/back": redirect(f"{door.url}/closed")}
    door.tricks = {name: redirect(plain.url + name) for name in ("/back", f"/file?authz=Bearer {TOKEN}")}
    door.tricks |= {"/closed": wants_token, "/copies": redirect(f"{plain.url}/file?authz=Bearer%20{TOKEN}")}
    job = mover(token=TOKEN)

    for url in (f"{dav(plain)}/closed", f"{plain.url}/closed", f"{dav(plain)}/back", f"{dav(door)}/back"):
        assert "401" in job.failure(url, arrival)
    message = job.failure(f"{dav(door)}/copies", arrival)

    assert "not secure" in message
    assert TOKEN not in message + str([(path, dict(headers)) for _, path, headers in plain.requests])


def test_a_token_that_a_server_repeats_or_that_is_malformed_is_in_no_message(mover, door, arrival):
    def repeat(request):
        request.send_response(403, f"bad {request.headers['Authorization']}")
        request.end_headers()

    door.tricks["/file"] = repeat
    assert mover(token=TOKEN).failure(f"{dav(door)}/file", arrival).endswith("403 bad Bearer [token]")
    assert "secret" not in mover(token="secret\r\nHeader: x").failure(f"{dav(door)}/file", arrival)
    assert door.asked["/file"] == 1


def downloads(server, folder, count=5):
    server.protocol = "HTTP/1.1"
    server.files |= {f"/{number}": b"file %d" % number for number in range(count)}
    return [Transfer("files", f"{server.url}/{number}", str(folder / str(number))) for number in range(count)]


def test_a_jobs_files_share_a_connection_and_another_job_gets_its_own(mover, door, arrival, result):
    transfers = [*downloads(door, arrival.parent), *(Transfer("files", str(result), f"{door.url}/{n}") for n in "ab")]
    door.tricks["/a"] = lambda request: (request.body(), request.answer(200, b"a body that nobody needs"))
    first = mover()
    in_reactor(first.mover.move, transfers[0])
    other = first.movers.for_job(first.request)
    in_reactor(other.move, transfers[0])
    in_reactor(other.close)
    first.move_all(transfers)
    assert door.connections == 2
    assert (arrival.parent / "4").read_bytes() == b"file 4"
    assert door.uploads["/b"] == [b"good"]


@pytest.mark.parametrize("habit", ["closes unannounced", "drops the next request", "sends too much"])
def test_a_server_that_spoils_its_connections_fails_no_transfer(mover, door, arrival, monkeypatch, habit):
    def answer_badly(request):
        if habit == "drops the next request" and hasattr(request, "has_answered"):
            request.close_connection = True
            return
        request.has_answered = True
        request.behave()
        request.close_connection = habit == "closes unannounced"
        if habit == "sends too much":
            request.wfile.write(b"stray bytes")

    monkeypatch.setattr("gateway.agent.transfers.RETRY_PAUSES", ())
    transfers = downloads(door, arrival.parent)
    door.tricks = dict.fromkeys(door.files, answer_badly)
    mover().move_all(transfers)
    assert [path.read_bytes() for path in sorted(arrival.parent.iterdir())] == list(door.files.values())


def test_a_renewed_proxy_is_shown_on_a_new_connection(mover, door, arrival, alice):
    user = alice.with_proxy()
    job, (first, second) = mover(user=user), downloads(door, arrival.parent, 2)
    in_reactor(job.mover.move, first)
    user.proxy.write_bytes(alice.with_proxy().proxy.read_bytes())
    job.move_all([second])
    assert door.connections == 2


def test_mirrors_are_tried_in_order_until_one_has_the_right_checksum(mover, plain, arrival):
    plain.files = {"/corrupt": b"bad", "/good": b"good", "/spare": b"good"}
    plain.tricks["/busy"] = lambda request: request.answer(503)
    first, *mirrors = (f"{plain.url}/{name}" for name in ("absent", "busy", "corrupt", "good", "spare"))

    mover().move(first, arrival, mirrors=tuple(mirrors), checksum=MD5)

    assert [path for _, path, _ in plain.requests] == ["/absent", "/busy", "/corrupt", "/good"]
    assert {path: path.read_bytes() for path in arrival.parent.iterdir()} == {arrival: b"good"}


def test_a_failed_input_leaves_nothing_and_gives_each_mirrors_reason(mover, plain, arrival):
    plain.files["/corrupt"] = b"bad"
    plain.tricks["/short"] = lambda request: request.answer(200, b"half", {"Content-Length": 8})

    message = mover().failure(f"{plain.url}/corrupt", arrival, mirrors=(f"{plain.url}/short",), checksum=MD5)

    assert f"its checksum is md5:{hashlib.md5(b'bad').hexdigest()}, but the request gives {MD5}" in message
    assert f"nor could {plain.url}/short: the transfer broke off" in message
    assert not list(arrival.parent.iterdir())


def test_an_output_with_the_wrong_checksum_is_not_uploaded(mover, plain, result):
    assert "its checksum is adler32:" in mover().failure(result, f"{plain.url}/bad", checksum="adler32:00000001")
    mover().move(result, f"{plain.url}/good", checksum=MD5)
    assert plain.uploads == {"/good": [b"good"]}


def test_a_download_keeps_a_files_mode_and_writes_through_a_link(mover, plain, result, arrival):
    plain.files = {"/one": b"one", "/two": b"two"}
    result.chmod(0o750)
    arrival.symlink_to(result)
    mover().move(f"{plain.url}/one", result)
    mover().move(f"{plain.url}/two", arrival)
    assert (result.read_bytes(), result.stat().st_mode & 0o777, arrival.is_symlink()) == (b"two", 0o750, True)


def test_without_overwrite_a_file_that_exists_or_may_exist_is_kept(mover, door, result):
    door.files["/exists"] = b"earlier"
    door.tricks["/unknown"] = lambda request: request.answer(405) if request.command == "HEAD" else request.behave()
    door.tricks["/raced"] = lambda request: (
        request.answer(412) if request.headers["If-None-Match"] == "*" else request.behave()
    )
    job = mover()
    for name, reason in 2 * [
        ("exists", "forbids overwriting"),
        ("unknown", "whether the file exists"),
        ("raced", "412"),
    ]:
        assert reason in job.failure(result, f"{dav(door)}/{name}", overwrite=False)
    assert not door.uploads


def test_without_overwrite_a_retry_replaces_the_part_that_the_first_try_left(mover, door, result):
    def break_once(request):
        if request.command == "PUT":
            request.accept()
            door.files["/file"] = request.rfile.read(2)
            door.tricks.clear()
        else:
            request.behave()

    door.tricks["/file"] = break_once
    mover().move(result, f"{dav(door)}/file", overwrite=False)
    assert door.uploads["/file"] == [b"good"]


def test_a_tool_gets_the_url_as_one_argument_and_the_jobs_credentials(mover, alice, arrival):
    script = 'printf "%s\\n" "$1" "$X509_USER_PROXY" "$X509_CERT_DIR" "$BEARER_TOKEN" $(cat $BEARER_TOKEN_FILE) >"$2"'
    url = "lab://host/a b;$(touch x) {file} '\\1"
    mover(user=alice, token=TOKEN, tools=script_tool(script)).move(url, arrival)
    assert arrival.read_text().splitlines() == [url, str(alice.proxy), str(alice.ca_dir), TOKEN, TOKEN]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('echo part >"$2"; touch "$2.tmp"; seq 9999 >&2; echo "no $BEARER_TOKEN" >&2; exit 1', "9999 no [token]"),
        ("echo on stdout; exit 1", "sh: on stdout"),
        ("exit 3", "sh: exit code 3"),
        ("kill -9 $$", "sh: killed by signal 9"),
        ("true", "sh reported success, but gave no plain file"),
        ('mkdir "$2"', "sh reported success, but gave no plain file"),
    ],
)
def test_a_failed_tool_leaves_nothing_and_its_last_words_are_the_reason(mover, arrival, script, reason):
    message = mover(token=TOKEN, tools=script_tool(script)).failure("lab://host/file", arrival)
    assert message.endswith(reason)
    assert len(message) < 500
    assert not list(arrival.parent.iterdir())


@pytest.mark.parametrize("end", ["cancel", "timeout"])
def test_a_tool_is_killed_with_its_children(mover, tmp_path, arrival, end):
    pid_file = tmp_path / "pid"
    tools = script_tool(f'echo part >"$2"; (sleep 60 & echo $! >{pid_file}; wait) & wait')
    if end == "timeout":
        assert "did not finish in 1 s" in mover(tools=tools, tool_seconds=1).failure("lab://host/file", arrival)
    else:
        move = mover(tools=tools).mover.move(Transfer("files", "lab://host/file", str(arrival)))
        (work,) = in_reactor(lambda: [Deferred.fromCoroutine(move)])
        wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the tool to start")
        in_reactor(work.cancel)
        with pytest.raises(CancelledError):
            in_reactor(lambda: work)

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_ended, "the tool's child to end", timeout=10)
    assert not list(arrival.parent.iterdir())


def test_no_more_tools_run_at_once_than_the_site_allows(mover, tmp_path, arrival):
    script = f'echo + >>{tmp_path}/log; sleep 0.05; echo - >>{tmp_path}/log; touch "$2"'
    job = mover(tools=script_tool(script), tools_at_once=1).mover
    moves = [job.move(Transfer("files", "lab://host/file", f"{arrival}{number}")) for number in range(4)]
    in_reactor(lambda: gatherResults(map(Deferred.fromCoroutine, moves)))
    assert (tmp_path / "log").read_text().split() == ["+", "-"] * 4


def test_what_no_tool_can_do_is_refused_by_name(mover, result, arrival):
    reader = TransferTool(("read",), download=("cp", "{url}", "{file}"))
    missing = TransferTool(("gone",), download=("no-such-tool", "{url}", "{file}"))
    job = mover(tools=(*script_tool("true"), reader, missing))
    offered = "dav, davs, file, ftp, gone, gsiftp, http, https, lab, read"

    assert job.failure("rucio://host/file", arrival).endswith(f"no tool for rucio URLs; it offers {offered}")
    assert "no tool for srm URLs" in job.failure("lab://host/file", arrival, mirrors=("srm://host/file",))
    assert job.failure(result, "read://host/file").endswith("tool for read URLs cannot upload")
    assert job.failure(result, "lab://host/file", overwrite=False).endswith("a promise not to overwrite")
    assert job.failure("gone://host/file", arrival).endswith("has not installed no-such-tool")


@pytest.mark.parametrize(
    "rest",
    [
        *("localhost/f", "a.localhost/f", "user@127.0.0.1:1094//f", "[::1]/f", "127.1/f", "0x7f000001", "/127.0.0.1/f"),
        *("host,127.0.0.1//f", "%3127.0.0.1/f", "127.0.0.1#@host/f", "a@b@127.0.0.1/f", ":1094//f", "host/f\n"),
    ],
)
def test_no_tool_is_run_on_a_host_that_is_or_could_be_a_closed_local_address(mover, tmp_path, arrival, rest):
    job = mover(tools=script_tool(f'touch {tmp_path}/ran "$2"'), local_addresses=())
    assert re.search("loopback or link-local|not a usable URL", job.failure(f"lab://{rest}", arrival))
    assert not (tmp_path / "ran").exists()


def test_a_tool_may_reach_a_listed_local_address_and_a_url_without_a_host(mover, arrival):
    job = mover(tools=script_tool('echo "$1" >"$2"'), local_addresses=("127.0.0.1",))
    for url in ("lab://127.0.0.1/file", "lab:///no..host/file"):
        job.move(url, arrival)
        assert arrival.read_text() == f"{url}\n"


def test_a_tools_host_is_the_one_that_pythons_own_parser_finds():
    generator, accepted = random.Random(1), 0
    for _ in range(5000):
        url = "lab://" + "".join(
            generator.choices(["a", "b.c", "1", "[::1]", *"@:/?#,%\\ "], k=generator.randint(1, 6))
        )
        with suppress(ServerRefused):
            host = tool_host(url)
            assert url.startswith("lab:///") or host == urlsplit(url).hostname, url
            accepted += 1
    assert accepted > 100


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('schemes = ["root"]', "needs a download, upload or upload_new"),
        ('schemes = ["root://"]\ndownload = ["get", "{url}", "{file}"]', "schemes must list names"),
        ('schemes = ["davs"]\ndownload = ["get", "{url}", "{file}"]', "copies davs URLs itself"),
        ('schemes = ["root", "root"]\ndownload = ["get", "{url}", "{file}"]', "root is listed twice"),
        ('schemes = ["root"]\ndownload = ["get", "{url}", "{path}"]', "needs {url} and {file}"),
        ('schemes = ["root"]\ndownload = ["bin/get", "{url}", "{file}"]', "or an absolute path"),
        ('schemes = ["root"]\ndownload = "get {url} {file}"', "Expected `array`"),
    ],
)
def test_a_wrong_tool_in_the_settings_is_named(tmp_path, table, problem):
    (tmp_path / "gridgate.toml").write_text(f"[[storage.tools]]\n{table}\n")
    with pytest.raises(ConfigError, match=f"{re.escape(problem)}.*storage"):
        load(tmp_path / "gridgate.toml")


def test_the_check_reports_a_tool_that_is_missing(credentials, tmp_path):
    tool = {"schemes": ["root"], "download": ["cp", "{url}", "{file}"], "upload": ["no-such-tool", "{file}", "{url}"]}
    gateway = Gateway(credentials, settings={"storage": {"tools": [tool]}})
    gateway.folder = tmp_path
    gateway.configure()
    assert [(finding.level, finding.text) for finding in check_tools(load(gateway.config))] == [
        ("ok", "/usr/bin/cp copies root URLs"),
        ("problem", "no-such-tool is missing or not executable, so jobs with root URLs are refused"),
    ]
