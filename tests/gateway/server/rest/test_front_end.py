"""A fork job's life as an HTTPS client sees it. tests/system/rest has the details."""

import json

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.lab.rest import ARC, Rest


def test_a_job_runs_on_its_uploads_and_has_its_exit_code_output_and_wall_time(rest):
    job = rest.script("cat input; sleep 0.1; exit 3", files={"input": "hello"})
    ended = rest.wait(job)
    assert (ended["state"], ended["exit_code"], rest.file(job, "out")) == ("done", 3, b"hello")
    assert ended["wall_seconds"] >= 0.1


def test_a_jobs_wall_time_reaches_arc_clients_and_the_admins_usage_report(local_gateway, rest):
    job = rest.script("sleep 0.6")
    rest.wait(job)
    (info,) = rest.action("info", job)
    assert int(info["info_document"]["ComputingActivity"]["UsedTotalWallTime"]) >= 1
    report = CliRunner().invoke(main, ["admin", "usage", "--json", "--config", str(local_gateway.config_file)])
    assert json.loads(report.stdout)[0]["wall_seconds"] >= 0.6


def test_a_held_job_starts_only_when_it_is_released(rest, workdir):
    job = rest.submit("&(executable=job.sh)", uploads=["job.sh"])
    rest.order("hold", job)
    rest.request("PUT", f"/api/jobs/{job}/files/job.sh", f"#!/bin/sh\ntouch {workdir}/ran\n").expect(200)
    # A job that started later has ended, so the held one has had its chance.
    rest.wait(rest.script("true"))
    assert not (workdir / "ran").exists()
    rest.order("release", job)
    assert rest.wait(job)["state"] == "done"
    assert (workdir / "ran").exists()


def test_a_cancelled_job_is_ended_and_a_cleaned_one_is_unknown(rest, gate):
    job = rest.script(gate.wait)
    gate.await_job()
    rest.order("cancel", job)
    assert rest.wait(job)["state"] == "cancelled"
    gate.await_empty()
    rest.order("clean", job)
    rest.get(f"/api/jobs/{job}").expect(404)


def test_another_identity_in_the_same_account_cannot_see_or_change_a_job(local_gateway, quick_credentials, rest, gate):
    job = rest.script(gate.wait)
    rest.wait(job, "running")
    with Rest(local_gateway, quick_credentials.ben) as ben:
        ben.get(f"/api/jobs/{job}").expect(404)
        ben.get(f"/api/jobs/{job}/files/job.sh").expect(404)
        ben.get(f"{ARC}/jobs/{job}/session/job.sh").expect(404)
        assert ben.get("/api/jobs").json["jobs"] == ben.get(f"/api/jobs?prefix={job[:4]}").json["jobs"] == []
        assert "no job" in ben.request("POST", "/api/status", {"ids": [job]}).json["results"][0]["error"]["message"]
        for action in ("cancel", "suspend", "restart", "clean"):
            assert "no job" in ben.order(action, job)[0]["error"]["message"]
    assert rest.job(job)["state"] == "running"


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/health", {"X-Long": "x" * 17_000}, 431),
        ("/health", {"X-Long": "x" * 1_000_000}, 431),
        ("/" + "x" * 17_000, {}, 414),
        ("/health", {f"X-{number}": "x" * 1000 for number in range(17)}, 400),
        ("/health", {f"X-{number}": "x" for number in range(600)}, 400),
    ],
    ids=["header", "huge header", "path", "all headers", "many headers"],
)
def test_an_oversized_request_is_answered_at_once(rest, path, headers, status):
    rest.connection.timeout = 5
    assert rest.request("GET", path, headers=headers).status == status
