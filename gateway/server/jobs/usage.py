"""The usage records: one for each run of a job, saved with its end and kept after the job is gone."""

from collections import defaultdict

import msgspec
from msgspec.structs import replace

from gateway.model.encoding import encode
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.traces import executions_of
from infoprovider.support.waits import Lock
from jobmanagers.manager import Execution, Machine

_COLUMNS = """
    job, run, submitted_at, owner, account, vo, fqan, queue, manager, batch_id, state, started_at, ended_at,
    wall_seconds, cpu_seconds, core_seconds, cores, memory_mib, nodes, platform, is_mixed, shares
"""
# A job that delivers its output again ends again. Its figures and times may have been reported, so they stay.
_SAVE = f"""
    INSERT INTO usage ({_COLUMNS}, is_rerun)
    VALUES ({"?, " * len(_COLUMNS.split(","))} EXISTS (SELECT 1 FROM usage WHERE job = ?1 AND submitted_at = ?3))
    ON CONFLICT (job, run) DO UPDATE SET state = excluded.state
"""
_ADDED_SINCE = """
    SELECT max(id), queue, vo, count(*), total(cpu_seconds), total(core_seconds)
    FROM usage WHERE id > ? GROUP BY queue, vo
"""
_MAX_SECONDS = 1e12
_MAX_COUNT = 10**9


class Share(msgspec.Struct, frozen=True, array_like=True):
    """The part of a run that was on one kind of machine. The view `usage_by_platform` reads the first three fields."""

    platform: str
    of_core_time: float
    of_cpu_time: float
    benchmarks: tuple[tuple[str, float], ...]
    scaling: float | None


def save_usage(database: Database, job: Job) -> None:
    """Write the record of a job that has ended. A figure that is not known is NULL."""
    outcome, description = job.outcome, job.request.description
    cores = _plausible(outcome.cores, _MAX_COUNT) or description.count * description.resources.cores
    wall_time, core_time = _plausible(outcome.wall_time, _MAX_SECONDS), _plausible(outcome.core_time, _MAX_SECONDS)
    if core_time is None and wall_time is not None:
        core_time = cores * wall_time
    executions = executions_of(job)
    shares = _shares(executions)
    database.write(
        ("usage", job.id, description.run_id),
        _SAVE,
        *(job.id, description.run_id, job.submitted_at, job.owner, job.account, job.vo or ""),
        *(job.fqans[0] if job.fqans else "", job.queue, job.backend, job.status.batch_id[:100], job.state.value),
        min((execution.started_at for execution in executions), default=None),
        max((execution.ended_at or 0 for execution in executions), default=job.ended_at),
        *(wall_time, _plausible(outcome.cpu_time, _MAX_SECONDS), core_time),
        *(cores, _plausible(outcome.memory, _MAX_COUNT)),
        min(len({execution.machine.host for execution in executions}), description.count),
        shares[0].platform if shares else "",
        len({share.platform for share in shares}) > 1,
        encode(shares).decode(),
    )


async def last_usage_id(database: Database) -> int:
    ((last_id,),) = await database.read("SELECT coalesce(max(id), 0) FROM usage")
    return int(last_id)


def _plausible(figure: float | None, limit: float) -> float | None:
    """Drop a figure that no job can have. It comes from an agent, and would spoil everyone's totals."""
    return figure if figure is not None and 0 <= figure <= limit else None


def _shares(executions: list[Execution]) -> list[Share]:
    """Divide a run among the kinds of machine that it used, the largest share first."""
    core_times: defaultdict[Machine, float] = defaultdict(float)
    cpu_times: defaultdict[Machine, float] = defaultdict(float)
    for execution in executions:
        kind = replace(execution.machine, host="", address="")
        core_times[kind] += execution.core_time or (execution.ended_at or 0) - execution.started_at
        cpu_times[kind] += execution.cpu_time
    of_core_time = _fractions(core_times) or _fractions(dict.fromkeys(core_times, 1))
    of_cpu_time = _fractions(cpu_times) or of_core_time
    return [
        Share(kind.platform[:100], of_core_time[kind], of_cpu_time[kind], kind.benchmarks[:3], kind.scaling)
        for kind in sorted(core_times, key=core_times.__getitem__, reverse=True)
    ]


def _fractions(amounts: dict[Machine, float]) -> dict[Machine, float]:
    total = sum(amounts.values())
    return {kind: amount / total for kind, amount in amounts.items()} if total else {}


class UsageCounters:
    """Adds up the records that were saved since the server started, for its metrics."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = Lock()
        self._last_id = 0
        self.totals: dict[str, defaultdict[tuple[str, str], float]] = {
            name: defaultdict(float) for name in ("runs", "cpu_seconds", "core_seconds")
        }
        """Each figure, by queue and VO."""

    async def start(self) -> None:
        self._last_id = await last_usage_id(self._database)

    async def update(self) -> None:
        async with self._lock:
            for last_id, queue, vo, *figures in await self._database.read(_ADDED_SINCE, self._last_id):
                self._last_id = max(self._last_id, last_id)
                for totals, figure in zip(self.totals.values(), figures, strict=True):
                    totals[queue, vo] += figure
