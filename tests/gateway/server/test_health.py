"""`/health`, the metrics, the pool summary and `gridgate admin health` agree on what is wrong."""

import json
import time

import pytest

from gateway.agent.agent import Agent
from gateway.agent.messages import Advance, Ask, DeleteFiles
from gateway.server.health import Kind, Problem
from tests.lab.reactor_thread import in_reactor
from tests.lab.waiting import wait_until


def kinds(rest):
    return [problem["kind"] for problem in rest.get("/health").json["problems"]]


def admin_view(gateway):
    return json.loads(gateway.admin("health", "--json").stdout)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("gateway.server.jobs.stuck.STUCK_SECONDS", 0.2)


def test_every_view_shows_a_problem_and_only_the_admins_has_its_details(local_gateway, rest):
    assert rest.get("/health").json == {"status": "ok", "reason": None, "unreachable": [], "problems": []}
    healthy = local_gateway.admin("health")
    assert (healthy.exit_code, healthy.stdout) == (0, "Nothing is stuck.\n")
    jobs = [f"secret{number}" for number in range(12)]
    present = [Problem(Kind.ACCOUNT, "a home hangs", "/secret\nhome", [name], jobs) for name in ("secret", "other")]
    in_reactor(local_gateway.health.add, lambda: present)

    page = rest.get("/health").expect(200).json
    assert (page["status"], page["reason"]) == ("degraded", "a home hangs")
    assert page["problems"] == [{"kind": "account", "summary": "a home hangs"}]
    public = {path: rest.get(path).body.decode() for path in ("/health", "/metrics", "/", "/info/summary.json")}
    assert 'gridgate_problems{kind="account"} 2.0' in public["/metrics"]
    assert 'gridgate_problems{kind="store"} 0.0' in public["/metrics"]
    assert "Degraded: a home hangs." in public["/"]
    assert json.loads(public["/info/summary.json"])["problem"] == "a home hangs"
    assert "secret" not in "".join(public.values())

    text = local_gateway.admin("health")
    assert (text.exit_code, len(text.stdout.splitlines())) == (1, 8)
    assert "secret9 and 2 more" in text.stdout
    first, _ = admin_view(local_gateway)
    assert (first["accounts"], first["jobs"], first["details"]) == (["secret"], jobs, "/secret\nhome")
    assert first["began_at"] == admin_view(local_gateway)[0]["began_at"] == pytest.approx(time.time(), abs=30)

    present.clear()
    assert rest.get("/health").json["status"] == "ok"
    assert not rest.get("/info/summary.json").json["problem"]


def test_a_job_that_its_manager_neither_starts_nor_stops_is_reported(local_gateway, rest, impatient, monkeypatch):
    receive = Agent.receive

    def ignore_submissions(agent, sent):
        if not (isinstance(sent, Advance) and sent.state == "submitting"):
            receive(agent, sent)

    monkeypatch.setattr(Agent, "receive", ignore_submissions)
    job = rest.script("true")
    wait_until(lambda: kinds(rest) == ["submitting"])
    rest.action("kill", job)
    wait_until(lambda: kinds(rest) == ["cancelling"])
    assert admin_view(local_gateway)[0]["jobs"] == [job]
    local_gateway.admin("cancel", "--force", job)
    assert kinds(rest) == []


def test_files_that_cannot_be_deleted_are_reported_until_they_are(local_gateway, rest, impatient, monkeypatch):
    job, receive = rest.wait(rest.script("true"))["id"], Agent.receive

    def ignore_deletions(agent, sent):
        if not (isinstance(sent, Ask) and isinstance(sent.question, DeleteFiles)):
            receive(agent, sent)

    monkeypatch.setattr("gateway.server.jobs.lifecycle._DELETE_RETRY_SECONDS", 0)
    with monkeypatch.context() as broken:
        broken.setattr(Agent, "receive", ignore_deletions)
        broken.setattr("gateway.server.jobs.agents.ANSWER_SECONDS", 0.05)
        rest.action("clean", job)
        wait_until(lambda: kinds(rest) == ["deleting"])
        assert "does not answer" in admin_view(local_gateway)[0]["details"]
    wait_until(lambda: kinds(rest) == [])


def test_a_full_disk_an_expired_certificate_and_unreadable_rules_are_reported(local_gateway, rest, monkeypatch):
    monkeypatch.setattr("gateway.server.jobs.database.Database.free_mib", lambda _: 0)
    monkeypatch.setattr("gateway.security.proxies.Credential.expires", 1.0)
    local_gateway.stop()
    monkeypatch.setattr("gateway.server.services.RELOAD_SECONDS", 0.05)
    local_gateway.start()
    local_gateway.config.security.grid_mapfile.unlink()
    local_gateway.config.security.grid_mapfile.mkdir()
    wait_until(lambda: sorted(kinds(rest)) == ["access", "certificate", "disk"])
    page = rest.get("/health").expect(503)
    assert str(local_gateway.config_file.parent) not in page.body.decode()
