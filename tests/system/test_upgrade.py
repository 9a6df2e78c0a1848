"""A site that runs the released version is upgraded while it has jobs of every kind."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.lab import GRIDGATE, MACHINES, Gateway, Pool, need, need_programs, shared_folder, shell, succeeded
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest

CHECKOUT = Path(__file__).parents[2]
RELEASE = "7deb145"


@pytest.fixture(scope="module")
def released():
    """The `gridgate` command of that commit, in an environment of its own."""
    need_programs("git")
    need(find_spec("ensurepip"), "needs python3-venv, which tests/run installs as root")
    archive = subprocess.run(["git", "-c", "safe.directory=*", "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    need(archive.returncode == 0, f"needs a git checkout that has the commit {RELEASE}")
    with shared_folder("released") as folder:
        subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        subprocess.run([folder / "venv/bin/pip", "install", "-q", "--no-compile", folder], check=True)
        yield folder / "venv/bin/gridgate"


def test_the_released_versions_store_and_running_jobs_come_through_whole(released, credentials, alice, start, gate):
    pool = start(Pool([MACHINES["linux-a"], MACHINES["mac"]]))
    site = start(Gateway(credentials, pool, program=released))
    rest, wire = start(Rest(site, alice)), GramWire(alice, site)
    places = ("(queue=fork)", "", "(platform=macos)")
    ended = [rest.wait(rest.script("sleep 1; echo kept; exit 3", place)) for place in places]
    running = [rest.script(f"echo before; {gate.wait}; echo after >result; exit 5", place) for place in places]
    to_cancel = [rest.script(gate.wait, place) for place in places]
    for job in (*running, *to_cancel):
        rest.wait(job, "running")
    contact = wire.submit(shell(f"{gate.wait}; exit 7"), "condor")
    wire.await_state(contact, State.ACTIVE)
    on_hold = rest.script("echo released", hold=True)
    half_sent = rest.submit("&(executable=run)(stdout=out)(platform=macos)", uploads=["run", "data"])
    rest.request("PUT", f"/api/jobs/{half_sent}/files/data", "whole\n").expect(200)

    site.stop()
    site.program = GRIDGATE
    site.start()

    for before in ended:
        assert before.items() <= rest.job(before["id"]).items()
        assert rest.file(before["id"], "out") == b"kept\n"
    rest.order("cancel", *to_cancel)
    assert [rest.wait(job)["state"] for job in to_cancel] == ["cancelled"] * 3
    gate.open()
    for job in running:
        assert (rest.wait(job)["exit_code"], rest.job(job)["wall_seconds"] > 0) == (5, True)
        assert (rest.file(job, "out"), rest.file(job, "result")) == (b"before\n", b"after\n")
    assert wire.await_state(contact, State.DONE)["exit-code"] == 7
    rest.order("release", on_hold)
    rest.request("PUT", f"/api/jobs/{half_sent}/files/run", "#!/bin/sh\ncat data\n").expect(200)
    assert [rest.file(rest.wait(job)["id"], "out") for job in (on_hold, half_sent)] == [b"released\n", b"whole\n"]

    jobs = rest.get("/api/jobs").json["jobs"]
    rest.order("clean", *(job["id"] for job in jobs))
    (usage,) = json.loads(succeeded(site.gridgate("admin", "usage", "--json")).stdout)
    assert (usage["jobs"], usage["unfinished"]) == (12, 0)
    assert usage["wall_seconds"] == pytest.approx(sum(job["wall_seconds"] or 0 for job in jobs))
    traces = json.loads(succeeded(site.gridgate("admin", "trace", "--json")).stdout)
    assert {trace["id"] for trace in traces} == {job["id"] for job in jobs}
    assert all(trace["executions"][-1]["host"] for trace in traces)
    assert "Traceback" not in site.log()
