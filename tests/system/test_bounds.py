"""What users can multiply, at a gateway whose soft and hard limits of open files are both 1,024."""

import subprocess
import sys
import time
from pathlib import Path
from threading import Event

import pytest

from tests.lab import Gateway, shell, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, State
from tests.lab.needs import need_accounts
from tests.lab.rest import Rest


class TightGateway(Gateway):
    def command(self):
        return ["prlimit", "--nofile=1024", *super().command()]


@pytest.fixture(scope="module")
def tight(credentials):
    with TightGateway(credentials, settings={"limits": {"account_mib": 20}}) as gateway:
        yield gateway


def test_200_jobs_with_slow_inputs_all_succeed_and_a_quick_job_passes_them(tight, alice, start, workdir):
    web, release, rest = start(FileServer()), Event(), start(Rest(tight, alice))
    web.socket.listen(2048)

    def slowly(handler):
        handler.answer(200, b"s", {"Content-Length": 4})
        release.wait(120)
        handler.wfile.write(b"low")

    def submit(names):
        pairs = "".join(f"({web.url}/{name} {name})" for name in names)
        return rest.submit(f"&(executable=/bin/true)(directory={workdir})(file_stage_in={pairs})")

    inputs = [[f"slow-{job}-{number}" for number in range(8)] for job in range(200)]
    web.tricks = {f"/{name}": slowly for names in inputs for name in names}
    web.files["/quick"] = b"quick"
    try:
        slow = list(map(submit, inputs))
        wait_until(lambda: len(web.requests) >= 200, "each job's first transfer")
        assert rest.wait(submit(["quick"]))["state"] == "done"
        assert len(web.requests) <= 300
    finally:
        release.set()
    assert {rest.wait(job)["state"] for job in slow} == {"done"}
    assert [path.read_text() for path in workdir.glob("slow*")] == ["slow"] * 1600


def test_a_gateway_that_left_more_ports_than_it_can_open_starts_and_keeps_those_in_use(tight, alice, gate):
    wire, saved = GramWire(alice, tight), tight.state_dir / "contact-ports"
    job = wire.submit(shell(gate.wait))
    tight.stop()
    own_port = saved.read_text()
    # These are below the ports that other tests choose.
    saved.write_text(own_port + "".join(f"{port}\n" for port in range(3000, 4100)))
    tight.start()
    wire.await_state(job, State.ACTIVE)
    assert saved.read_text() == own_port


def test_an_account_that_cannot_be_looked_up_for_lack_of_a_descriptor_is_not_called_missing():
    script = (
        "import resource; from gateway.security.accounts import look_up_account\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); look_up_account('root')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cannot be looked up: Too many open files" in done.stderr


def test_the_partial_file_of_an_upload_is_removed_after_the_server_is_killed(tight, alice, start, workdir):
    rest = start(Rest(tight, alice))
    rest.wait(rest.script(f"cd ..; pwd >{workdir}/spool"))
    waiting = rest.submit("&(executable=/bin/true)", uploads=["in"])
    spool = Path((workdir / "spool").read_text().strip()).with_name(waiting)
    rest.connection.request("PUT", f"/api/jobs/{waiting}/files/in", b"x" * 2**20, {"Content-Length": 2**21})
    wait_until(lambda: list(spool.glob("upload-*")), "the first piece to be written")
    tight.processes("gateway.server")[0].kill()
    wait_until(lambda: not list(spool.glob("upload-*")), "the piece to be removed")
    wait_until(lambda: not list(tight.state_dir.glob("gateway/drafts/*")), "its note to be removed")


def test_an_account_that_fills_its_folder_is_trimmed_and_then_refused_alone(tight, alice, bob, start, gate):
    need_accounts("gridalice", "gridbob")
    rest, folder = start(Rest(tight, alice)), tight.state_dir / "accounts" / alice.account

    def grow_until(name, condition):
        """Keep writing, because other tests may free as much of the disk meanwhile."""
        for _ in range(20):
            with (folder / name).open("ab") as file:
                file.write(bytes(25 << 20))
            time.sleep(1.2)
            if condition():
                return
        raise AssertionError(f"{name} went unnoticed")

    job = rest.script(f"touch {folder}/core; {gate.wait}; exit 3")
    gate.await_job()
    grow_until("core", lambda: (folder / "core").stat().st_size == 0)
    wait_until(lambda: tight.events("account.trimmed"), "the admin to be told")
    gate.open()
    assert rest.wait(job)["exit_code"] == 3

    grow_until("fork/0123456789abcdef.record", lambda: rest.get("/health").json["status"] == "degraded")
    assert "limits.account_mib" in rest.try_submit("&(executable=/bin/true)")["error"]["message"]
    start(Rest(tight, bob)).submit("&(executable=/bin/true)")
