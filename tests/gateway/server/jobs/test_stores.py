"""The store of every released version must open, whole, in this one.

Each file in stores/ is the dump of a store that a gateway of that version wrote, as stores/record.py makes it.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gateway.config import ConfigError
from gateway.model.encoding import decode, encode
from gateway.server.jobs.job import Job
from gateway.server.jobs.migrations import MIGRATIONS
from gateway.server.jobs.store_file import open_store
from gateway.server.jobs.tasks import TaskRecord
from gateway.server.jobs.traces import Trace
from jobmanagers.pool_view import PoolView

DUMPS = sorted(Path(__file__).with_name("stores").glob("*.sql"))


def holds(now, then):
    """Later versions may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_present_version_has_its_dump():
    assert [dump.stem for dump in DUMPS] == [f"version-{number + 1}" for number in range(len(MIGRATIONS))]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_released_store_opens_with_nothing_lost(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as old:
        old.executescript(dump.read_text())
    with closing(open_store(tmp_path / "old")) as old, closing(open_store(tmp_path / "new")) as new:
        schema = "SELECT name, sql FROM sqlite_master ORDER BY name"
        assert old.execute(schema).fetchall() == new.execute(schema).fetchall()
        for query, kind in (("record FROM jobs", Job), ("view FROM pool", PoolView)):
            stored = [text for (text,) in old.execute(f"SELECT {query}")]
            assert stored
            assert all(holds(json.loads(encode(decode(text, kind))), json.loads(text)) for text in stored)
        for (text,) in old.execute("SELECT record FROM tasks"):
            assert holds(json.loads(encode(decode(text, TaskRecord))), json.loads(text))


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_each_ended_job_of_a_released_store_has_its_usage_and_its_trace(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as old:
        old.executescript(dump.read_text())
        jobs = [json.loads(text) for (text,) in old.execute("SELECT record FROM jobs")]
        ended = {job["id"]: job["status"] for job in jobs if job["ended_at"]}
    with closing(open_store(tmp_path / "old")) as store:
        tasks = store.execute("SELECT id, record FROM tasks WHERE NOT live")
        ended |= {id: json.loads(text)["status"] for id, text in tasks}
        wall_times = {job: status["outcome"]["wall_time"] for job, status in ended.items()}
        assert dict(store.execute("SELECT job, wall_seconds FROM usage")) == wall_times
        assert store.execute("SELECT sum(jobs) FROM daily_usage").fetchone() == (len(ended),)
        traces = [decode(text, Trace) for (text,) in store.execute("SELECT record FROM traces")]
        hosts = {trace.id: trace.executions[0].host for trace in traces}
        assert hosts == {job: status["host"] for job, status in ended.items()}


def test_a_job_that_was_cleaned_before_traces_were_kept_gets_one_from_its_usage(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as old:
        old.executescript(DUMPS[1].read_text() + "DELETE FROM jobs")
        owners = dict(old.execute("SELECT job, owner FROM usage"))
    with closing(open_store(tmp_path / "old")) as store:
        traces = [decode(text, Trace) for (text,) in store.execute("SELECT record FROM traces")]
    assert {trace.id: trace.identity for trace in traces if trace.executions} == owners != {}


def test_a_store_of_a_later_version_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "later")) as later:
        later.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    with pytest.raises(ConfigError, match="written by a later gridgate"):
        open_store(tmp_path / "later")
