"""`gridgate admin usage`, the metrics, and how long their records stay."""

import csv
import io
import math
import random
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from gateway.server.accounting.reports import usage_report
from gateway.server.admin_messages import END_OF_TIME, ShowUsage
from gateway.server.backup import store_path
from jobmanagers.manager import Execution, Machine, Outcome
from jobmanagers.states import State
from tests.lab import wait_until
from tests.lab.reactor_thread import in_reactor

DAY = 86400
JANUARY = 1767225600


def iso(moment):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def test_any_period_has_the_sum_of_the_jobs_that_ended_in_it(books):
    dice = random.Random(1)
    ends = [JANUARY + dice.randrange(12) * DAY // 2 + dice.choice([-1, 0, 1, 999]) for _ in range(200)]
    jobs = [books.job(end, dice.randrange(1, 500), vo=dice.choice(["a", "b"])) for end in ends]
    books.add(*jobs)
    for _ in range(25):
        since, until = sorted(dice.choices(ends, k=2))
        inside = [job for job in jobs if since <= job.ended_at <= until]
        report = books.ask("usage", "--by", "vo", "--since", iso(since), "--until", iso(until))
        assert {row["vo"] for row in report} == {job.vo for job in inside}
        for row in report:
            own = [job.outcome.core_time for job in inside if job.vo == row["vo"]]
            assert (row["jobs"], row["core_seconds"]) == (len(own), sum(own))


def test_rows_can_be_for_several_things_at_once(books):
    books.add(books.job(JANUARY - 1, queue="long"), books.job(JANUARY), books.job(JANUARY + 31 * DAY - 1))
    rows = books.ask("usage", "--by", "month", "--by", "queue")
    assert [(row["month"], row["queue"], row["jobs"]) for row in rows] == [
        ("2025-12", "long", 1),
        ("2026-01", "condor", 2),
    ]
    for period in (["--month", "2026-01"], ["--since", "2026-01-01", "--until", "2026-01-31"]):
        assert [(row["owner"], row["jobs"]) for row in books.ask("usage", *period)] == [("/O=Lab/CN=Ada", 2)]


@pytest.mark.parametrize("period", [[], ["--since", "2026-01-01T00:01"]], ids=["from totals", "from records"])
def test_a_job_on_two_platforms_counts_once_and_gives_each_its_time(books, period):
    linux, mac = Machine("a", platform="linux"), Machine("b", platform="mac")
    executions = [Execution(linux, JANUARY, JANUARY + 25, 100, 300), Execution(mac, JANUARY + 25, JANUARY + 100, 300)]
    books.add(books.job(JANUARY + 100, executions=executions))
    rows = books.ask("usage", "--by", "platform", *period)
    found = [(row["platform"], row["jobs"], row["core_seconds"], row["cpu_seconds"]) for row in rows]
    assert found == [("linux", 0, 100, 300), ("mac", 1, 300, 0)]


def test_a_job_that_runs_again_is_one_job_with_the_time_of_both_runs(books):
    first, second = books.job(JANUARY + 100), books.job(JANUARY + 300)
    books.add(first, replace(second, id=first.id, submitted_at=first.submitted_at))
    assert [(row["jobs"], row["wall_seconds"]) for row in books.ask("usage")] == [(1, 200)]
    assert len(books.ask("trace", first.id)) == 2


@pytest.mark.parametrize("figure", [math.nan, math.inf, -5, 2**64 - 1])
def test_impossible_figures_from_an_agent_spoil_nothing(books, figure):
    whole = figure if isinstance(figure, int) else 1
    outcome = Outcome(0, None, None, figure, figure, whole, whole, figure)
    books.add(books.job(JANUARY + 100), books.job(JANUARY + 100, executions=[], outcome=outcome))
    assert [(row["jobs"], row["core_seconds"]) for row in books.ask("usage")] == [(2, 400)]
    assert (len(books.ask("trace")), books.ask("apel")["jobs"]) == (2, 1)


def test_csv_has_no_cell_that_a_spreadsheet_would_run(books):
    owners = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", '/CN=a,"b"\r\n=1', "/CN=a;=1"]
    books.add(*(books.job(JANUARY + 100, owner=owner) for owner in owners))
    rows = list(csv.DictReader(io.StringIO(books.run("usage", "--csv").stdout)))
    assert [row["core_seconds"] for row in rows] == ["400.000"] * len(owners)
    assert not [part for row in rows for part in row["owner"].split(";") if part.strip()[0] in "=+-@"]
    assert books.run("usage", "--csv", "--month", "2020-01").stdout.startswith("owner,jobs,")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "yesterday"], "is not a time such as"),
        (["--month", "2026-13"], "is not a time such as"),
        (["--since", "2026-02", "--until", "2026-01"], "--until is before --since"),
        (["--month", "2026-01", "--days", "3"], "only one period"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(books, options, words):
    result = books.run("usage", *options)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_the_metrics_count_each_vos_usage_once(books, rest):
    job = books.job(time.time(), vo="lab")
    for _ in range(2):
        books.add(job)
        assert b'gridgate_usage_core_seconds_total{queue="condor",vo="lab"} 400.0' in rest.get("/metrics").body


def test_names_go_when_their_time_is_up_and_the_totals_stay(books):
    now = time.time()
    old, untraced, recent = (books.job(now - days * DAY, owner=f"/CN={days}", vo="lab") for days in (435, 181, 179))
    books.add(old, untraced, recent)
    books.ask("apel")
    books.configure(accounting={"trace_days": 180, "usage_days": 400})

    wait_until(lambda: [row["owner"] for row in books.ask("usage")] == [None, "/CN=179", "/CN=181"], "the sweep")
    assert [trace["id"] for trace in books.ask("trace")] == [recent.id]
    assert [(row["jobs"], row["core_seconds"]) for row in books.ask("usage", "--by", "vo")] == [(3, 1200)]
    with closing(sqlite3.connect(store_path(books.gateway.config))) as store:
        assert old.owner not in "".join(store.iterdump())
    # A partial summary of that month would replace the whole one that APEL has.
    books.add(books.job(old.ended_at))
    assert books.ask("apel") == {"jobs": 1, "summaries": 0, "sync": 0}


def test_a_trace_outlasts_its_days_while_its_job_is_kept(books):
    kept, cleaned = (books.job(time.time() - 200 * DAY) for _ in range(2))
    in_reactor(books.gateway._server.store.put, kept)
    books.add(kept, cleaned)
    books.configure(accounting={"trace_days": 180})
    wait_until(lambda: [trace["id"] for trace in books.ask("trace")] == [kept.id], "the sweep")


def test_a_job_that_ends_while_a_report_is_made_counts_once(books):
    job = books.job(time.time())
    books.add(job)
    listed_earlier = replace(job, state=State.RUNNING, ended_at=None)
    with closing(sqlite3.connect(store_path(books.gateway.config))) as store:
        (row,) = usage_report(store, ShowUsage(0, END_OF_TIME, ("owner",)), [listed_earlier], last_record=0)
    assert (row["jobs"], row["unfinished"]) == (1, 0)
