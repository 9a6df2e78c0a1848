"""A home that is missing or hangs stops only its own account, whose jobs wait for it."""

import json
import os
import shutil

import pytest

from tests.lab import Gateway, need_root, shared_folder, wait_until
from tests.lab.rest import Rest


@pytest.fixture
def homes():
    need_root("a site with several accounts")
    with shared_folder("homes") as folder:
        for account in ("gridalice", "gridbob"):
            (folder / account).mkdir()
            shutil.chown(folder / account, account)
        yield folder


@pytest.fixture
def site(start, credentials, homes):
    settings = {"gateway": {"spool_dir": f"{homes}/{{account}}/spool"}, "limits": {"request_seconds": 6}}
    return start(Gateway(credentials, settings=settings | {"fork": {"max_running": 2}}))


def problems(site):
    with Rest(site) as anyone:
        health = anyone.get("/health")
    assert b"gridalice" not in health.body
    return [problem["kind"] for problem in health.json["problems"]]


def test_jobs_wait_for_a_home_that_is_away(site, homes, alice, bob, gate):
    with Rest(site, alice) as rest, Rest(site, bob) as other:
        first = [rest.submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")') for _ in range(2)]
        waiting = [rest.script("echo out; exit 3") for _ in range(20)]
        rest.wait(first[1], "running")
        os.rename(homes / "gridalice", homes / "away")
        gate.open()
        assert "cannot be reached" in wait_until(lambda: rest.job(waiting[0])["stale"])
        assert problems(site) == ["account"]
        assert other.wait(other.script("exit 4"))["exit_code"] == 4
        assert rest.order("cancel", waiting.pop(0))[0].get("error") is None
        os.rename(homes / "away", homes / "gridalice")
        assert [(rest.wait(id)["exit_code"], rest.file(id, "out")) for id in waiting] == [(3, b"out\n")] * 19
        assert [rest.wait(id)["state"] for id in first] == ["done", "done"]
    wait_until(lambda: not problems(site), "the site to be healthy")


def test_an_agent_that_hangs_keeps_no_slot_from_other_accounts(site, alice, bob, gate):
    with Rest(site, alice) as rest, Rest(site, bob) as other:
        jobs = [rest.wait(rest.script(f"{gate.wait}; exit 3"), "running")["id"] for _ in range(2)]
        (agent,) = site.processes("gateway.agent")
        agent.suspend()
        gate.open()
        assert other.wait(other.script("exit 4"))["exit_code"] == 4
        assert "hangs" in rest.job(jobs[0])["stale"]
        assert "gridalice" in json.dumps(json.loads(site.gridgate("admin", "health", "--json").stdout))
        assert [rest.wait(id)["exit_code"] for id in jobs] == [3, 3]


def test_an_agent_with_an_internal_error_is_reported_and_replaced(site, alice, gate):
    with Rest(site, alice) as rest:
        job = rest.wait(rest.script(f"{gate.wait}; exit 3"), "running")["id"]
    site.stop()
    gate.open()
    record = site.state_dir / f"accounts/gridalice/fork/{job}.record"
    wait_until(lambda: record.exists() and b"status" in record.read_bytes(), "the job's end")
    whole = record.read_bytes()
    record.write_bytes(b"{}")
    site.start()
    with Rest(site, alice) as rest:
        assert "internal error" in wait_until(lambda: rest.job(job)["stale"])
        assert problems(site) == ["account"]
        record.write_bytes(whole)
        assert rest.wait(job)["exit_code"] == 3
