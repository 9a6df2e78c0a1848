"""A damaged part of the store harms nothing else, and a lost store is never taken for a new one."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from gateway.config import ConfigError
from gateway.model.ids import job_id_in
from gateway.server.backup import store_path
from tests.lab import wait_until
from tests.lab.gram_wire import State
from tests.lab.reactor_thread import in_reactor

TRUE = "&(executable=/bin/true)"
SPOILED = {
    "cut": "substr({0}, 1, length({0}) / 2)",
    "not UTF-8": "substr({0}, 1, 9) || CAST(x'ff' AS TEXT) || substr({0}, 11)",
    "another shape": "'[1]'",
}


def change(gateway, script):
    with closing(sqlite3.connect(store_path(gateway.config))) as store:
        store.executescript(script)


def spoil(gateway, table, column, how="cut", where="true"):
    change(gateway, f"UPDATE {table} SET {column} = {SPOILED[how].format(column)} WHERE {where}")


def set_aside(gateway):
    folder = gateway.config.gateway.own_dir / "damaged"
    return sorted(folder.glob("*"))


def health(rest):
    page = rest.get("/health").json
    return page["status"], [problem["kind"] for problem in page["problems"]]


@pytest.mark.parametrize("how", SPOILED)
def test_the_gateway_starts_with_a_damaged_row_in_every_table(local_gateway, rest, wire, how):
    rest.delegate()
    wire.submit(f"{TRUE}(two_phase=600)")
    good, bad = (rest.submit(TRUE, hold=True) for _ in range(2))
    local_gateway.stop()
    change(local_gateway, "INSERT INTO input_stores VALUES ('/store', '{\"account\": \"ada\"}')")
    spoil(local_gateway, "jobs", "record", how, f"id = '{bad}'")
    ((stored,),) = local_gateway.query(f"SELECT CAST(record AS BLOB) FROM jobs WHERE id = '{bad}'")
    for table, column in {"pool": "view", "contacts": "proxy", "input_stores": "record"}.items():
        spoil(local_gateway, table, column, how)
    spoil(local_gateway, "delegations", "expires", "another shape")

    local_gateway.start()

    rest.order("release", good)
    assert rest.wait(good)["exit_code"] == 0
    assert rest.get(f"/api/jobs/{bad}").status == 404
    files = {path.name.partition("-")[0]: json.loads(path.read_text()) for path in set_aside(local_gateway)}
    assert set(files) == {"jobs", "pool", "contacts", "input_stores", "delegations"}
    assert files["jobs"]["jobs"][0]["record"].encode(errors="surrogateescape") == stored
    assert json.loads(local_gateway.admin("health", "--json").stdout)[0]["jobs"] == [bad]
    local_gateway.stop()
    local_gateway.start()
    assert (health(rest), len(set_aside(local_gateway))) == (("degraded", ["damaged"]), 5)
    shutil.rmtree(set_aside(local_gateway)[0].parent)
    assert health(rest) == ("ok", [])


def test_jobs_still_expire_beside_one_that_is_damaged_while_the_gateway_runs(local_gateway, rest):
    bad, good = (rest.wait(rest.submit(TRUE))["id"] for _ in range(2))
    change(local_gateway, "UPDATE jobs SET deadline = 1, record = json_set(record, '$.deadline', 1)")
    spoil(local_gateway, "jobs", "record", where=f"id = '{bad}'")
    wait_until(lambda: local_gateway.query("SELECT id FROM jobs WHERE deadline > 1") == [(good,)])
    assert health(rest) == ("degraded", ["damaged"])


def test_a_query_that_reads_every_record_passes_over_the_damaged_and_a_live_job_is_written_again(local_gateway, rest):
    rest.wait(rest.submit(TRUE))
    live = rest.submit(TRUE, hold=True, name="live")
    spoil(local_gateway, "jobs", "record")
    rest.get("/api/jobs?name=l*").expect(200)
    assert [job["id"] for job in rest.get("/api/jobs?name=l*").json["jobs"]] == [live]
    assert local_gateway.query("SELECT id FROM jobs WHERE json_valid(record)") == [(live,)]
    assert len(set_aside(local_gateway)) == 2


@pytest.mark.parametrize("how", SPOILED)
def test_the_admin_still_finds_the_other_traces_and_events(local_gateway, rest, how):
    bad, good = (rest.wait(rest.submit(TRUE))["id"] for _ in range(2))
    local_gateway.admin("drain")
    local_gateway.admin("drain", "--undo")
    local_gateway.stop()
    # SQLite itself refuses to write bad JSON under an index of it, so the indexes are hidden meanwhile.
    indexes = "FROM sqlite_master WHERE tbl_name = 'traces' AND sql LIKE '%json%'"
    hide = f"PRAGMA writable_schema = ON; CREATE TABLE hidden AS SELECT * {indexes}; DELETE {indexes}"
    change(local_gateway, hide)
    spoil(local_gateway, "traces", "record", how, f"job = '{bad}'")
    change(local_gateway, "PRAGMA writable_schema = ON; INSERT INTO sqlite_master SELECT * FROM hidden")
    spoil(local_gateway, "events", "record", how, "record LIKE '%draining%'")
    local_gateway.start()

    assert [trace["id"] for trace in json.loads(local_gateway.admin("trace", "--json").stdout)] == [good]
    assert json.loads(local_gateway.admin("events", "--json").stdout)[0]["event"] == "site.open"
    assert [path.name.partition("-")[0] for path in set_aside(local_gateway)] == ["events", "traces"]
    assert local_gateway.query(f"SELECT count(*) {indexes}") == [(3,)]


def test_a_damaged_task_fails_and_its_array_ends(local_gateway, rest, gate):
    array = rest.script(f"test $GRIDGATE_TASK = 1 || {{ {gate.wait}; }}", array={"tasks": "1-3"})
    for task, state in ((1, "done"), (2, "running"), (3, "running")):
        rest.wait(f"{array}.{task}", state)
    local_gateway.stop()
    spoil(local_gateway, "tasks", "record", where=f"id != '{array}.3'")
    local_gateway.start()
    gate.open()
    assert rest.wait(array)["state"] == "failed"
    assert [rest.job(f"{array}.{task}")["state"] for task in (1, 2, 3)] == ["done", "failed", "done"]
    assert "damaged" in rest.job(f"{array}.2")["why"]
    gate.await_empty()


@pytest.mark.parametrize("script", ["UPDATE arrays SET codes = x'00'", "DELETE FROM arrays"])
def test_an_array_with_damaged_codes_is_set_aside_with_its_tasks(local_gateway, rest, script):
    array = rest.wait(rest.script("true", array={"tasks": "1-2"}))["id"]
    local_gateway.stop()
    change(local_gateway, script)
    local_gateway.start()
    assert [rest.get(f"/api/jobs/{each}").status for each in (array, f"{array}.1")] == [404, 404]
    (file,) = set_aside(local_gateway)
    assert (len(json.loads(file.read_text())["tasks"]), local_gateway.query("SELECT id FROM tasks")) == (2, [])


def test_no_job_gets_a_damaged_proxy(local_gateway, rest):
    delegation = rest.delegate()
    spoil(local_gateway, "delegations", "record")
    assert "was damaged; delegate again" in str(rest.try_submit(TRUE, delegation=delegation))
    wait_until(lambda: set_aside(local_gateway))


def test_a_store_that_is_lost_stops_the_start_until_the_admin_starts_afresh(local_gateway, rest):
    rest.wait(rest.submit(TRUE))
    local_gateway.stop()
    path = store_path(local_gateway.config)
    whole = path.read_bytes()
    for content in (b"", whole[:1], whole[:50], whole[:8192], whole[:-4096], bytes(len(whole)), None):
        for file in path.parent.glob("jobs.sqlite*"):
            file.unlink()
        if content is not None:
            path.write_bytes(content)
        with pytest.raises(ConfigError, match="restore it from a backup, or start afresh"):
            local_gateway.start()
        assert path.read_bytes() == content if content is not None else not path.exists()
    shutil.rmtree(local_gateway.config.gateway.state_dir / "accounts")
    local_gateway.start()
    assert rest.get("/api/jobs").json["jobs"] == []


def test_a_store_that_is_deleted_under_the_gateway_takes_no_more_jobs(local_gateway, rest):
    store_path(local_gateway.config).unlink()
    assert health(rest) == ("closed", ["store"])
    assert "was deleted or replaced" in str(rest.try_submit(TRUE))


def test_a_store_that_hangs_shows_in_the_health_and_the_metrics(local_gateway, rest, monkeypatch):
    monkeypatch.setattr("gateway.server.jobs.database.STALLED_SECONDS", 0.05)
    disk = threading.Event()
    in_reactor(lambda: local_gateway.database._run(lambda _: disk.wait(30)) and None)
    wait_until(lambda: health(rest) == ("closed", ["store"]))
    assert b'gridgate_problems{kind="store"} 1.0' in rest.get("/metrics").body
    disk.set()
    wait_until(lambda: health(rest) == ("ok", []))


@pytest.mark.parametrize("parameter", [1 << 70, "\ud800", object(), None], ids=["overflow", "text", "type", "null"])
def test_a_write_that_can_never_succeed_ends_the_server(local_gateway, monkeypatch, parameter):
    exits, database = [], local_gateway.database
    monkeypatch.setattr("gateway.server.jobs.database.os._exit", exits.append)
    monkeypatch.setattr("gateway.server.jobs.database.log.failure", lambda *_: None)

    def write():
        database.write("bad", "INSERT OR ABORT INTO pool VALUES (2, ?)", parameter)
        database.once_saved(lambda: exits.append("acknowledged"))

    in_reactor(write)
    assert wait_until(lambda: exits) == [70]
    database._committing = False  # The process is still here, and must stop.


def test_the_gateway_starts_without_the_contact_of_a_job_that_has_a_callback(local_gateway, rest, wire, listener):
    contact = wire.submit("&(executable=/bin/sleep)(arguments=600)", callback=listener.url)
    listener.await_state(contact, State.ACTIVE)
    local_gateway.stop()
    spoil(local_gateway, "contacts", "proxy")
    local_gateway.start()
    rest.order("cancel", job_id_in(contact))
    assert rest.wait(job_id_in(contact))["state"] == "cancelled"
    wait_until(lambda: not local_gateway.query("SELECT id FROM jobs WHERE live"))
