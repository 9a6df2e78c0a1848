"""The report of `gridgate admin usage`. Whole days come from their totals, and only the rest from single records."""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gateway.server.admin_messages import USAGE_FIGURES, ShowUsage
from gateway.server.jobs.job import Job
from gateway.server.jobs.traces import executions_of

DAY = 86400
_GROUPS = {
    "owner": "owner",
    "vo": "vo",
    "queue": "queue",
    "platform": "platform",
    "month": "strftime('%Y-%m', day * 86400, 'unixepoch')",
}
_TOTALS = """
    SELECT {groups}, sum(jobs), 0, sum(failed), total(wall_seconds), total(cpu_seconds), total(core_seconds),
        max(memory_mib)
    FROM {source} GROUP BY {groups}
"""


def usage_report(
    store: sqlite3.Connection, query: ShowUsage, live: Sequence[Job], last_record: int
) -> list[dict[str, Any]]:
    """Add up the runs that ended in the period. If it is not over, also count the unfinished jobs submitted in it.

    `last_record` is the id of the last usage record that was saved before `live` was listed.
    """
    totals: dict[tuple[str, ...], list[float]] = {}

    def add(group: tuple[str, ...], figures: Sequence[float]) -> None:
        *sums, peak = totals.get(group, [0] * len(USAGE_FIGURES))
        totals[group] = [*map(sum, zip(sums, figures[:-1], strict=True)), max(peak, figures[-1])]

    groups, width = ", ".join(_GROUPS[name] for name in query.by), len(query.by)
    with store:
        store.execute("BEGIN")  # All the queries see one moment.
        for source, period in _sources(query.since, query.until):
            for row in store.execute(_TOTALS.format(groups=groups, source=source), period):
                add(row[:width], row[width:])
        ended_since = set(store.execute("SELECT job, run FROM usage WHERE id > ?", [last_record]))
    if query.until > time.time():
        recent = (job for job in live if not job.has_ended and job.submitted_at >= query.since)
        unfinished = (job for job in recent if (job.id, job.request.description.run_id) not in ended_since)
        counts: Counter[tuple[tuple[str, ...], bool]] = Counter()
        for job in unfinished:
            counts[_group(job, query.by), not job.restarts] += job.waiting_tasks if job.tasks else 1
        for (group, is_new), count in (+counts).items():
            # A job that was restarted has a record already.
            add(group, [count if is_new else 0, count, 0, 0, 0, 0, 0])
    return [
        {name: value or None for name, value in zip(query.by, group, strict=True)}
        | dict(zip(USAGE_FIGURES, totals[group], strict=True))
        for group in sorted(totals)
    ]


def _sources(since: float, until: float) -> list[tuple[str, tuple[float, float]]]:
    records, days = "usage_by_platform WHERE ended_at >= ? AND ended_at < ?", "daily_usage WHERE day >= ? AND day < ?"
    first_day, end_day = math.ceil(since / DAY), math.floor(until / DAY)
    if first_day >= end_day:
        return [(records, (since, until))]
    return [(records, (since, first_day * DAY)), (days, (first_day, end_day)), (records, (end_day * DAY, until))]


def _group(job: Job, by: Sequence[str]) -> tuple[str, ...]:
    values = {"owner": job.owner, "vo": job.vo or "", "queue": job.queue, "platform": ""}
    if "platform" in by and (executions := executions_of(job)):
        values["platform"] = executions[-1].machine.platform
    if "month" in by:
        values["month"] = month_of(time.time())
    return tuple(values[name] for name in by)


def month_of(moment: float) -> str:
    """Return the month in UTC, as YYYY-MM."""
    return time.strftime("%Y-%m", time.gmtime(moment))
