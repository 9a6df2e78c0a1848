"""What the site's admin can see and do."""

import json
import sqlite3
import ssl
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.lab import Gateway, need_root, shell, succeeded, wait_until
from tests.lab.gram_wire import GramWire, State


@pytest.fixture
def site(start, credentials):
    return start(Gateway(credentials))


def admin(site, *arguments):
    return json.loads(succeeded(site.gridgate("admin", *arguments, "--json")).stdout)


def get(site, path):
    tls = ssl.create_default_context(capath=site.credentials.ca_dir)
    try:
        response = build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(site.url + path)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def test_an_admin_lists_inspects_and_cancels_anyones_job(site, alice, credentials, gate):
    other = GramWire(credentials.carol, site)
    GramWire(alice, site).await_state(GramWire(alice, site).submit(shell("exit 4")), State.DONE)
    contact = other.submit(shell(gate.wait))
    other.await_state(contact, State.ACTIVE)

    (running,) = admin(site, "jobs")
    assert running["identity"] == credentials.carol.subject
    assert [job["exit_code"] for job in admin(site, "jobs", "--all", "--identity", alice.subject)] == [4]
    assert 'gridgate_jobs{queue="fork",state="running",vo=""} 1.0' in get(site, "/metrics")[1]
    assert "/bin/sh" in succeeded(site.gridgate("admin", "show", running["id"])).stdout
    succeeded(site.gridgate("admin", "cancel", running["id"]))

    gate.await_empty()
    assert "admin cancelled" in other.await_state(contact, State.FAILED)["gt3-failure-message"]
    usage = {row["owner"]: (row["jobs"], row["failed"]) for row in admin(site, "usage")}
    assert usage == {alice.subject: (1, 0), credentials.carol.subject: (1, 1)}


def test_a_job_that_its_agent_will_not_end_can_be_ended_by_force(site, alice, gate):
    wire = GramWire(alice, site)
    contact = wire.submit(shell(gate.wait))
    wire.await_state(contact, State.ACTIVE)
    (agent,) = site.processes("gateway.agent")
    agent.suspend()
    try:
        succeeded(site.gridgate("admin", "cancel", "--force", site.job(contact)["id"]))
    finally:
        agent.resume()
    assert wire.query(contact, "status")["status"] == State.FAILED


def test_a_drained_site_refuses_new_jobs_until_it_is_opened(site, alice, gate):
    wire = GramWire(alice, site)
    old = wire.submit(shell(gate.wait))
    succeeded(site.gridgate("admin", "drain"))
    site.restart()

    assert "draining" in wire.request("&(executable=/bin/true)")["gt3-failure-message"]
    assert get(site, "/health")[0] == 503
    gate.open()
    wire.await_state(old, State.DONE)

    succeeded(site.gridgate("admin", "drain", "--undo"))
    assert wire.request("&(executable=/bin/true)")["status"] == 0
    assert json.loads(get(site, "/health")[1])["status"] == "ok"


def test_decisions_and_ends_are_logged_and_counted(site, alice):
    wire = GramWire(alice, site)
    wire.await_state(wire.submit(shell("exit 4")), State.DONE)
    wire.request("""&(executable='/no/such\n{"forged": 1}')""")

    (accepted,), (refused,) = site.events("job.accepted"), site.events("job.refused")
    (end,) = wait_until(lambda: site.events("job.ended"), "the job's line")
    assert (end["job"], end["identity"], end["state"], end["exit_code"]) == (accepted["job"], alice.subject, "done", 4)
    assert '\n{"forged": 1}' in refused["reason"]
    assert all("time" in json.loads(line) for line in site.log().splitlines())
    metrics = get(site, "/metrics")[1]
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    assert [each.value for each in samples if each.labels == {"event": "job.ended", "detail": "done"}] == [1]
    assert "Alice" not in metrics


def test_a_backup_after_a_crash_is_whole_and_leaves_the_store_to_the_gateway(site, alice, tmp_path):
    wire = GramWire(alice, site)
    wire.await_state(wire.submit(shell("true")), State.DONE)
    site.kill()
    succeeded(site.gridgate("admin", "backup", tmp_path / "copy"))
    with closing(sqlite3.connect(tmp_path / "copy")) as copy:
        assert copy.execute("SELECT owner FROM usage").fetchall() == [(alice.subject,)]
    site.start()
    wire.await_state(wire.submit(shell("true")), State.DONE)
    assert [trace["address"] for trace in admin(site, "trace", "--identity", alice.subject)] == ["127.0.0.1"] * 2


def test_the_pool_is_published_on_the_https_port(gateway):
    summary = wait_until(lambda: (answer := get(gateway, "/info/summary.json"))[0] == 200 and answer[1], "a summary")
    assert {platform["os_family"] for platform in json.loads(summary)["platforms"]} == {"linux", "macos", "windows"}
    assert "windowsxp-i386" in get(gateway, "/")[1]
    assert 'gridgate_pool_cores{platform="macos14-arm64",use="free"}' in get(gateway, "/metrics")[1]


def test_the_admins_commands_say_so_when_no_gateway_runs(site):
    site.stop()
    result = site.gridgate("admin", "jobs")
    assert (result.returncode, result.stderr) == (1, f"Error: no gateway is running on {site.state_dir}\n")


def test_a_job_cannot_give_the_admins_orders(site, alice, workdir):
    need_root("a job's account that is not the gateway's")
    wire = GramWire(alice, site)
    command = " ".join(map(str, [site.command()[0], "admin", "drain", "--config", site.config]))
    assert wire.await_state(wire.submit(shell(f"{command} 2>{workdir}/said")), State.DONE)["exit-code"] == 1
    assert "only root" in (workdir / "said").read_text()
