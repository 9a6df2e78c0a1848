"""A new agent finds that its account's home is sick, though its first work on that home is done in a thread."""

import shutil
from contextlib import contextmanager

import psutil
import pytest

from tests.lab import Gateway, need_root, wait_until
from tests.lab.needs import need_programs
from tests.lab.rest import Rest
from tests.soak.faults import frozen
from tests.soak.site import HomeServer


@pytest.fixture(scope="module")
def server():
    need_root("a home on FUSE")
    need_programs("bindfs")
    with HomeServer() as server:
        (server.homes / "gridalice").mkdir()
        shutil.chown(server.homes / "gridalice", "gridalice")
        yield server


@pytest.fixture(scope="module")
def site(credentials, slurm, server):
    settings = {"gateway": {"spool_dir": f"{server.homes}/{{account}}/spool"}, "limits": {"request_seconds": 3}}
    with Gateway(credentials, settings=slurm.gateway_settings() | settings) as gateway:
        yield gateway


def hung(server):
    return frozen([psutil.Process(server.process.pid)])


@contextmanager
def away(server):
    (server.homes / "gridalice").rename(server.homes / "away")
    try:
        yield
    finally:
        (server.homes / "away").rename(server.homes / "gridalice")


def await_problem(rest):
    wait_until(lambda: "account" in [each["kind"] for each in rest.get("/health").json["problems"]], "a problem")


@pytest.mark.parametrize("fault", [hung, away])
def test_a_job_that_has_ended_waits_for_the_home_that_has_its_usage(site, slurm, server, alice, gate, fault):
    with Rest(site, alice) as rest:
        job = rest.wait(rest.script(f"{gate.wait}; kill -SEGV $$"), "running")["id"]
    site.stop()
    gate.open()
    wait_until(lambda: not slurm.run("squeue", "--noheader").strip(), "the job's end")
    with fault(server):
        site.start()
        with Rest(site, alice) as rest:
            await_problem(rest)
            assert rest.job(job)["stale"]
    with Rest(site, alice) as rest:
        assert rest.wait(job)["failure"]["cause"] == "signal"


def test_a_home_that_hangs_while_a_jobs_files_are_deleted_is_reported(site, server, alice):
    with Rest(site, alice) as rest:
        job = rest.wait(rest.submit("&(executable=/bin/true)(queue=fork)"))["id"]
    site.restart()
    with hung(server), Rest(site, alice) as rest:
        rest.order("clean", job)
        await_problem(rest)
