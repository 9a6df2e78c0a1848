"""Staging with each kind of server, and with servers that misbehave."""

import os
import re
import socket
import struct
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import pytest

from tests.lab import Gateway, GramClient, free_port, shell, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, State
from tests.lab.gridftp import GridFtp

MIB = 1 << 20
CONTENT = os.urandom(3 * MIB)


@dataclass(frozen=True)
class Site:
    wire: GramWire
    folder: Path

    def submit(self, relations, script=":"):
        return self.wire.submit(f"{shell(script)}(directory={self.folder}){relations}")

    def failure(self, job):
        """The job's error code and message, once it has ended."""
        end = self.wire.await_state(job, State.DONE, State.FAILED)
        return end["job-failure-code"], end.fields.get("gt3-failure-message", "")

    def run(self, relations, script=":"):
        assert self.failure(self.submit(relations, script)) == (0, "")


@pytest.fixture
def site(alice, fork_gateway, workdir):
    return Site(GramWire(alice, fork_gateway), workdir)


@pytest.fixture
def web(start):
    return start(FileServer())


@pytest.fixture
def secure_web(credentials, start):
    return start(FileServer.of_host(credentials.host_cert, credentials.host_key))


@pytest.fixture
def gass(alice, start):
    return start(FileServer.of_user(alice))


@pytest.fixture
def release():
    """What a stalling server waits for."""
    event = Event()
    yield event
    event.set()


def redirect(url):
    return lambda request: request.answer(307, headers={"Location": url, "Content-Length": 0})


@pytest.mark.parametrize("kind", ["web", "secure_web", "gass"])
def test_files_come_from_and_go_to_a_server(site, request, kind):
    server = request.getfixturevalue(kind)
    server.files["/a b#é?v=1"] = CONTENT
    site.run(
        f'(file_stage_in=("{server.url}/a b#é?v=1" new/in))'
        f"(file_stage_out=(new/in {server.url}/out)(/dev/null {server.url}/empty))"
    )
    assert server.uploads == {"/out": [CONTENT], "/empty": [b""]}


def test_paths_and_file_urls_are_copied_and_a_file_is_never_copied_onto_itself(site, workdir):
    site.run(f"(file_stage_out=(one file://{workdir}/t%20wo)(one three)(one ./one))", "echo text >one")
    assert [(workdir / name).read_text() for name in ("one", "t wo", "three")] == ["text\n"] * 3


def test_files_come_from_and_go_to_a_gridftp_server(site, credentials, start, workdir, web):
    base = f"{start(GridFtp(credentials)).url}{workdir}"
    (workdir / "source").write_bytes(CONTENT)
    absent = site.submit(f"(file_stage_in=({base}/absent never))")

    site.run(
        f'(file_stage_in=({base}/source "in put"))(stdout={base}/stdout)'
        f'(file_stage_out=("in put" {base}/copy)({base}/source {web.url}/passed-on))',
        "echo out",
    )

    assert (workdir / "copy").read_bytes() == web.uploads["/passed-on"][0] == CONTENT
    assert (workdir / "stdout").read_text() == "out\n"
    code, message = site.failure(absent)
    assert code == 135
    assert f"{base}/absent" in message
    assert "No such file" in message


def test_an_unknown_kind_of_url_is_refused_at_once(site):
    reply = site.wire.request("&(executable=/bin/true)(file_stage_out=(out srm://localhost/out))")
    assert reply["status"] == 1
    assert "srm://localhost/out" in reply["gt3-failure-message"]


def test_a_server_that_is_neither_the_user_nor_the_named_host_gets_and_gives_nothing(site, credentials, start):
    _, cert, key = credentials.authority.issue(f"other-{free_port()}", "-addext", "subjectAltName=DNS:other.example")
    for server in map(start, [FileServer.of_user(credentials.carol), FileServer.of_host(cert, key)]):
        for relation, code in (f"(stdout={server.url}/out)", 73), (f"(stdin={server.url}/in)", 44):
            failure = site.failure(site.submit(relation, "echo secret"))
            assert failure[0] == code
            assert "neither yours nor trusted" in failure[1]
        assert not server.asked


def test_redirects_are_followed_even_before_an_upload_is_read(site, web, secure_web):
    secure_web.files["/in"] = CONTENT * 8
    web.tricks = {"/in": redirect("/step"), "/step": redirect(f"{secure_web.url}/in")}
    web.tricks["/out"] = redirect(f"{secure_web.url}/out")
    site.run(f"(file_stage_in=({web.url}/in file))(file_stage_out=(file {web.url}/out))")
    assert secure_web.uploads["/out"] == [CONTENT * 8]


def test_a_redirect_may_not_loop_drop_tls_or_lead_to_a_local_file(site, web, secure_web):
    web.tricks = {"/loop": redirect("/loop"), "/local": redirect("file:///etc/passwd")}
    secure_web.tricks["/plain"] = redirect(f"{web.url}/plain")
    reasons = {
        f"{web.url}/loop": "too often",
        f"{web.url}/local": "not a usable URL",
        f"{secure_web.url}/plain": "not secure",
    }
    for url, reason in reasons.items():
        assert reason in site.failure(site.submit(f"(stdin={url})"))[1]
    assert web.asked == {"/loop": 6, "/local": 1}


@pytest.mark.parametrize("url", ["https://localhost:port/out", "http:///out", "'http://local host/out'"])
def test_a_malformed_output_url_is_refused_before_the_job_runs(site, url):
    reply = site.wire.request(f"{shell(':')}(file_stage_out=(out {url}))")
    assert (reply["status"], "job-manager-url" in reply.fields) == (155, False)
    assert "not a usable URL" in reply.fields["gt3-failure-message"]


def test_only_what_may_pass_is_tried_again_and_only_twice(site, web):
    web.tricks["/busy"] = lambda request: request.answer(503)
    web.tricks["/recovers"] = lambda request: request.answer(503 if web.asked["/recovers"] < 3 else 200)
    web.tricks["/mute"] = lambda request: None
    jobs = [site.submit(f"(stdin={web.url}/{name})") for name in ("busy", "recovers", "mute", "absent")]

    busy, recovers, mute, absent = (site.failure(job)[1] for job in jobs)

    assert web.asked == {"/busy": 3, "/recovers": 3, "/mute": 3, "/absent": 1}
    assert busy.endswith("503 Service Unavailable")
    assert recovers == ""
    assert mute.endswith("without an answer")
    assert absent.endswith("404 Not Found")


def test_a_download_that_breaks_off_fails_the_job_and_names_the_file(site, web, secure_web, gass, workdir):
    def reset(request):
        request.answer(200, b"half", {})
        request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(request.connection.detach())

    web.tricks["/short"] = gass.tricks["/short"] = lambda r: r.answer(200, b"half", {"Content-Length": 8})
    web.tricks["/chunks"] = lambda request: request.answer(200, b"4\r\nhalf\r\n", {"Transfer-Encoding": "chunked"})
    web.tricks["/reset"] = secure_web.tricks["/reset"] = reset
    urls = [server.url + path for server in (web, secure_web, gass) for path in server.tricks]

    jobs = {url: site.submit(f"(file_stage_in=({url} in))", "touch ran") for url in urls}

    for url, job in jobs.items():
        code, message = site.failure(job)
        assert code == 135, url
        assert url in message
    assert not (workdir / "ran").exists()


def test_a_place_that_cannot_be_written_is_named_with_the_systems_reason(site, web, workdir):
    closed = workdir / "closed"
    closed.mkdir(0o555)
    web.files["/in"] = b"input"
    codes = {
        f"(scratch_dir={closed})": 136,
        f"(stdout={closed}/out)(file_stage_in=({web.url}/in in))": 73,
        f"(file_stage_in=({web.url}/in {closed}/in))": 135,
        f"(file_stage_out=(/dev/null {closed}/out))": 155,
    }
    for relations, expected in codes.items():
        code, message = site.failure(site.submit(relations))
        assert code == expected
        assert re.search(f"{closed}/\\S+: Permission denied", message)


def test_a_shared_input_is_replaced_without_disturbing_a_job_that_reads_it(site, web, workdir):
    web.files = {"/first": b"first", "/second": b"second"}
    site.run(f"(file_stage_in_shared=({web.url}/first shared))")
    with (workdir / "shared").open("rb") as reader:
        site.run(f"(file_stage_in_shared=({web.url}/second shared))")
        assert reader.read() == b"first"
    assert {path.name: path.read_bytes() for path in workdir.iterdir()} == {"shared": b"second"}


def test_a_pipe_is_not_waited_for(site):
    code, message = site.failure(site.submit("(file_stage_out=(pipe copy))", "mkfifo pipe"))
    assert code == 155
    assert "not a plain file" in message


def test_a_stalled_server_delays_no_other_job_and_no_cancel(site, gass, release):
    gass.tricks["/stalls"] = lambda request: release.wait()
    stalled = [site.submit(f"({stream}={gass.url}/stalls)") for stream in ("stdin", "stdout")]
    wait_until(lambda: gass.asked["/stalls"] == 2, "both transfers to begin")

    site.run(f"(stdout={gass.url}/out)", "echo out")

    assert gass.uploads["/out"] == [b"out\n"]
    assert [site.wire.query(job, "cancel").codes for job in stalled] == [(State.FAILED, 0, 8)] * 2


def test_both_streams_of_all_copies_arrive_at_one_url(site, web):
    site.run(f"(count=3)(stdout={web.url}/log)(stderr={web.url}/log)", "echo out; echo err >&2")
    (log,) = web.uploads["/log"]
    assert sorted(log.split()) == [b"err"] * 3 + [b"out"] * 3


def test_a_piece_of_live_output_that_is_under_way_as_the_job_ends_is_sent_once(site, gass, gate, release, workdir):
    def answer_late(request):
        gass.uploads["terminal"].append(request.body())
        release.wait()
        request.answer(200)

    gass.tricks["/dev/stdout"] = answer_late
    streams = f"(stdout={gass.url}/dev/stdout)(file_stage_out=(/dev/null {workdir}/done))"
    job = site.submit(streams, f"echo one; {gate.wait}; echo two")
    wait_until(lambda: gass.uploads["terminal"], "the first piece")
    gate.open()
    site.wire.await_state(job, State.STAGE_OUT)

    release.set()

    assert site.failure(job) == (0, "")
    assert gass.uploads["terminal"] == [b"one\n", b"two\n"]


def test_job_run_prints_each_line_of_a_talkative_job_once(alice, fork_gateway):
    script = "for n in 0 1 2 3 4 5 6 7 8 9; do seq ${n}0001 $(expr $n + 1)0000; sleep 0.1; done"
    printed = GramClient(alice, fork_gateway).output(shell(script))
    assert list(map(int, printed.split())) == list(range(1, 100_001))


def test_a_large_file_costs_no_more_memory_than_a_small_one(alice, credentials, start, tmp_path, workdir):
    gateway = start(Gateway(credentials))

    def peak_mib_after(size):
        (tmp_path / "in").write_bytes(b"")
        os.truncate(tmp_path / "in", size)
        client = f"$(GLOBUSRUN_GASS_URL){tmp_path}"
        staging = f"(file_stage_in=({client}/in file))(file_stage_out=(file {client}/out)(file copy))"
        GramClient(alice, gateway).output(f"&(executable=/bin/true)(directory={workdir}){staging}")
        assert (tmp_path / "out").stat().st_size == (workdir / "copy").stat().st_size == size
        (tmp_path / "out").unlink()
        (agent,) = gateway.processes("gateway.agent")
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{agent.pid}/status").read_text())[1]) / 1024

    small = peak_mib_after(MIB)
    assert peak_mib_after(200 * MIB) - small < 64
