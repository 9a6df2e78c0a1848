"""Reports and searches in a very large store, and submissions there beside those in an empty one."""

import json
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager

from benchmarks.figures import Figure
from gateway.config import load
from gateway.server.admin_messages import connect
from tests.lab import Credentials, Gateway, shared_folder, succeeded
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)"
RECORDS, TRACES = 5_000_000, 1_000_000
MONTH_SECONDS = 28 * 86400
FULL = f"{RECORDS:,} usage records"
# All end in one month, which is the worst case. Each day has all of 500 identities, 3 queues and 7 platforms.
NUMBERS = """
    WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count),
    runs AS (
        SELECT n, printf('%08x%08x', n * 2654435761 % 4294967296, n) AS job, '/O=Lab/CN=User ' || (n % 500) AS owner,
            :start + n * :seconds / :count AS moment
        FROM numbers
    )
"""
FILL_USAGE = f"""{NUMBERS}
    INSERT INTO usage (
        job, run, is_rerun, owner, account, vo, queue, platform, state, submitted_at, started_at, ended_at,
        wall_seconds, cpu_seconds, cores, core_seconds, memory_mib
    )
    SELECT job, '', 0, owner, 'pool' || (n % 500), 'vo' || (n % 20), 'queue' || (n % 3), 'platform' || (n % 7), 'done',
        moment - 200, moment - 100, moment, 100, 90, 1, 100, 2000
    FROM runs
"""
FILL_TRACES = f"""{NUMBERS}
    INSERT INTO traces SELECT job, '', moment - 200, moment, json_set(
        :trace, '$.id', job, '$.identity', owner, '$.account', 'pool' || (n % 500), '$.batch_id', n || '.0',
        '$.submitted_at', moment - 200, '$.ended_at', moment, '$.executions[0].host', 'node' || (n % 100),
        '$.executions[0].started_at', moment - 100, '$.executions[0].ended_at', moment
    ) FROM runs
"""


def fill(gateway, start):
    """To run so many jobs would take days, so their rows are written into the store."""
    with closing(sqlite3.connect(gateway.state_dir / "gateway/jobs.sqlite")) as store, store:
        store.execute("PRAGMA cache_size = -500000")
        (trace,) = store.execute("SELECT record FROM traces").fetchone()
        month = {"start": start, "seconds": MONTH_SECONDS}
        store.execute(FILL_USAGE, month | {"count": RECORDS})
        store.execute(FILL_TRACES, month | {"count": TRACES, "trace": trace})


def submission_ms(rest):
    """Each job ends before the next is sent, so that only the submission is timed."""
    start = time.perf_counter()
    job = rest.submit(TRUE)
    elapsed = time.perf_counter() - start
    rest.wait(job)
    return 1000 * elapsed


def in_turn(clients):
    samples = [[submission_ms(rest) for rest in clients] for _ in range(200)]
    return list(zip(*samples, strict=True))


@contextmanager
def reporting(gateway, start):
    """Keep the server making reports, without the cost of starting a command for each."""
    query = {"type": "ShowUsage", "since": start + 1, "until": start + MONTH_SECONDS - 1, "by": ["vo"]}
    over, config = threading.Event(), load(gateway.config)

    def repeat():
        while not over.is_set():
            with connect(config) as connection:
                connection.sendall(json.dumps(query).encode() + b"\n")
                assert json.loads(connection.makefile().readline())["rows"]

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def figures(runs, _wanted):
    today = time.gmtime()
    start = (time.time() // 86400 - today.tm_mday - 27) * 86400  # 28 days before this month began
    month, day = (time.strftime(form, time.gmtime(start + 10 * 86400)) for form in ("%Y-%m", "%Y-%m-%d"))
    first, last = (time.strftime("%Y-%m-%dT%H:%M", time.gmtime(start + at)) for at in (60, MONTH_SECONDS - 120))
    reports = {
        "by identity": ["--month", month],
        "by VO and platform": ["--month", month, "--by", "vo", "--by", "platform"],
        "with a part of a day at each end": ["--since", first, "--until", last],
    }
    searches = {
        "an identity": ["--identity", "/O=Lab/CN=User 7"],
        "a batch id": ["123456"],
        "a machine at a time": ["--machine", "node7", "--at", day],
        "an account at a time": ["--account", "pool7", "--at", day],
    }
    with shared_folder("accounting") as folder:
        credentials = Credentials(folder)
        with Gateway(credentials) as full, Gateway(credentials) as empty:
            with Rest(full, credentials.alice) as rest:
                rest.wait(rest.submit(TRUE))
            full.stop()
            fill(full, start)
            full.start()

            seconds = defaultdict(list)
            for _ in range(runs):
                for command, rows in (("usage", reports), ("trace", searches)):
                    for row, options in rows.items():
                        before = time.perf_counter()
                        assert json.loads(succeeded(full.gridgate("admin", command, *options, "--json")).stdout)
                        seconds[row].append(time.perf_counter() - before)
            for row in reports:
                yield Figure(f"{FULL}: `admin usage` of a month, {row} (s)", seconds[row], goal=2)
            for row in searches:
                yield Figure(f"{TRACES:,} traces: `admin trace` of {row} (s)", seconds[row])

            with Rest(full, credentials.alice) as to_full, Rest(empty, credentials.alice) as to_empty:
                ours, theirs = in_turn([to_full, to_empty])
                yield Figure(f"{FULL}: submit over REST (ms)", ours, "empty", theirs, goal=0.9)
                with reporting(full, start):
                    ours, theirs = in_turn([to_full, to_empty])
                yield Figure(f"{FULL}: the same, while reports run (ms)", ours, "empty", theirs, goal=0.9)
