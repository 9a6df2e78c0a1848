"""A change is on the disk before anything follows from it."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from twisted.internet import reactor
from twisted.internet.defer import Deferred

from gateway.server.jobs.database import Database, Reader
from tests.lab import shell, wait_until
from tests.lab.reactor_thread import in_reactor

SYNC_EACH_COMMIT = 2  # SQLite's FULL. With less, a power cut can lose the latest commits.


@pytest.fixture
def database(reactor_use, tmp_path):
    (tmp_path / "live").mkdir()
    database = Database(reactor, tmp_path / "live/store")
    in_reactor(database.startService)
    yield database
    in_reactor(database.stopService)


def test_every_commit_is_synced_and_has_a_journal_on_the_disk(database):
    assert in_reactor(database.read, "PRAGMA synchronous")[0][0] >= SYNC_EACH_COMMIT
    assert in_reactor(database.read, "PRAGMA journal_mode") == [("wal",)]


def test_a_crash_just_after_a_write_counts_as_saved_does_not_lose_it(database, tmp_path):
    def crash(name):
        shutil.copytree(tmp_path / "live", tmp_path / name)

    async def write():
        database.write("pool", "INSERT INTO pool VALUES (1, ?)", "kept")
        database.once_saved(lambda: crash("in-the-action"))
        await database.saved()
        crash("after-the-wait")

    in_reactor(write)
    for name in ("in-the-action", "after-the-wait"):
        with closing(sqlite3.connect(tmp_path / name / "store")) as survivor:
            assert survivor.execute("SELECT view FROM pool").fetchall() == [("kept",)]


def test_an_endless_query_holds_up_no_commit_no_other_query_and_no_stop(database, tmp_path):
    reader, errors = Reader(reactor, database), []
    endless = "WITH RECURSIVE n AS (SELECT 1 FROM apel_progress UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"

    async def use():
        Deferred.fromCoroutine(reader.run(lambda store: store.execute(endless).fetchall())).addErrback(errors.append)
        database.write("pool", "INSERT INTO pool VALUES (1, ?)", "kept")
        await database.saved()
        rows = await reader.run(lambda store: store.execute("SELECT view FROM pool").fetchall())
        await reader.stop()
        return rows

    assert in_reactor(use) == [("kept",)]
    assert "interrupted" in str(wait_until(lambda: errors))


@pytest.fixture
def disk(monkeypatch):
    """While `disk.is_full`, no job can be written to a store that was opened after this fixture."""

    class Disk(sqlite3.Connection):
        is_full = False

        def execute(self, sql, *parameters):
            if Disk.is_full and "INTO jobs" in sql:
                raise sqlite3.OperationalError("database or disk is full")
            return super().execute(sql, *parameters)

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path: connect(path, factory=Disk))
    monkeypatch.setattr("gateway.server.jobs.database.RETRY_SECONDS", 0.01)
    return Disk


@pytest.mark.parametrize("front_end", ["gram", "rest"])
def test_a_job_that_cannot_be_saved_is_refused_and_never_runs(disk, wire, rest, workdir, front_end):
    rsl = shell(f"touch {workdir}/ran")
    disk.is_full = True
    if front_end == "gram":
        assert wire.request(rsl)["status"] != 0
    else:
        assert b"disk is full" in rest.request("POST", "/api/jobs", {"jobs": [{"description": rsl}]}).body
    disk.is_full = False

    later = wait_until(lambda: rest.try_submit("&(executable=/bin/true)").get("id"), "the store to take jobs again")
    rest.wait(later)
    assert [job["id"] for job in rest.get("/api/jobs").json["jobs"]] == [later]
    assert not (workdir / "ran").exists()
