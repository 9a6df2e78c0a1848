"""The usage records: one for each run of a job, saved with its end and kept after the job is gone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job

_SAVE = f"INSERT OR REPLACE INTO usage VALUES ({', '.join('?' * 15)})"
_TOTALS = """
    SELECT owner, count(DISTINCT job || submitted_at), sum(state = 'failed'),
        total(wall_seconds), total(cpu_seconds), total(core_seconds), coalesce(max(memory_mib), 0)
    FROM usage WHERE submitted_at >= ? GROUP BY owner
"""


@dataclass(frozen=True)
class UsageTotals:
    """What one identity's jobs have used. A job's time counts once it has ended."""

    owner: str
    jobs: int
    unfinished: int
    failed: int = 0
    wall_seconds: float = 0
    cpu_seconds: float = 0
    core_seconds: float = 0
    peak_memory_mib: int = 0


def save_usage(database: Database, job: Job) -> None:
    """Write the record of a job that has ended. If it delivers its output again and ends again, this is replaced."""
    outcome, description = job.outcome, job.request.description
    cores = outcome.cores or description.count * description.resources.cores
    core_seconds = outcome.core_time
    if core_seconds is None and outcome.wall_time is not None:
        core_seconds = cores * outcome.wall_time
    database.write(
        ("usage", job.id, description.run_id),
        _SAVE,
        *(job.id, description.run_id, job.owner, job.account, job.vo, job.queue, job.state.value),
        *(job.submitted_at, job.started_at, job.ended_at),
        *(outcome.wall_time, outcome.cpu_time, cores, core_seconds, outcome.memory),
    )


async def usage_by_owner(database: Database, live: Iterable[Job], since: float) -> list[UsageTotals]:
    """Add up the jobs that were submitted since then."""
    unfinished = [job for job in live if not job.has_ended and job.submitted_at >= since]
    waiting = Counter(job.owner for job in unfinished)
    # A job that was restarted has a record already.
    new = Counter(job.owner for job in unfinished if not job.restarts)
    await database.try_saving()
    totals = {owner: UsageTotals(owner, new[owner], count) for owner, count in waiting.items()}
    for owner, ended, *figures in await database.read(_TOTALS, since):
        totals[owner] = UsageTotals(owner, ended + new[owner], waiting[owner], *figures)
    return [totals[owner] for owner in sorted(totals)]
