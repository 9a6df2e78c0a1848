"""A gateway whose soft and hard limits of open files are both 1,024."""

import subprocess
import sys
from threading import Event

import pytest

from tests.lab import Gateway, shell, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest


class TightGateway(Gateway):
    def command(self):
        return ["prlimit", "--nofile=1024", *super().command()]


@pytest.fixture(scope="module")
def tight(credentials):
    with TightGateway(credentials) as gateway:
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
