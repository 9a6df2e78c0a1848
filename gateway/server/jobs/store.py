"""The store of jobs. Live jobs are in memory as well as on the disk; ended ones are read when they are needed."""

from collections import Counter
from collections.abc import Callable, Collection

from gateway.model.encoding import decode, encode
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.tally import JobTally
from gateway.server.jobs.traces import trace_of
from gateway.server.jobs.usage import UsageCounters, save_usage
from infoprovider.support.services import AsyncService

_UNWANTED = "unwanted"  # in the state column, so that lists skip the job
_IS_WANTED = "state != 'unwanted'"
_IS_UNFINISHED = "state NOT IN ('done', 'failed', 'cancelled', 'unwanted')"
_PUT = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_PUT_TRACE = "INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, ?)"


class JobStore(AsyncService):
    """Reads and writes jobs. A read always sees the latest write, even one that is not yet on the disk."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, Job | None] = {}  # None for one that is being deleted
        self.live: dict[str, Job] = {}
        self.live_by_owner: Counter[str] = Counter()
        self.tally = JobTally()
        self.usage_counters = UsageCounters(database)

    async def start(self) -> None:
        await self.usage_counters.start()
        for (record,) in await self._database.read("SELECT record FROM jobs WHERE live ORDER BY submitted_at"):
            job = decode(record, Job)
            self._remember(job.id, job)

    def introduce(self, job: Job) -> None:
        """Make a new job known, just before its first `put`."""
        self._remember(job.id, job)

    def is_latest(self, job: Job) -> bool:
        """Tell whether this is the job's latest record. A job that is not in memory must have ended."""
        latest = self.live.get(job.id) or self._unsaved.get(job.id)
        return latest is job if latest else not job.is_live

    def put(self, job: Job, once_saved: Callable[[], object] | None = None) -> None:
        """Write the job, and call `once_saved` when it is on the disk.

        Without `once_saved`, the write waits for the next commit, at most a second away. Use that only for a clean-up
        step that can be repeated if a crash loses the write.
        """
        state = _UNWANTED if job.unwanted else job.state.value
        times = job.deadline, job.submitted_at, job.outcome.wall_time, job.outcome.cpu_time
        self._database.write(("job", job.id), _PUT, job.id, job.owner, state, job.is_live, *times, encode(job).decode())
        self._changed(job.id, job, once_saved)

    def put_usage(self, job: Job) -> None:
        """Record an ended job's usage and its trace. They share a commit with a `put` before the next wait."""
        save_usage(self._database, job)
        trace = trace_of(job)
        columns = job.id, trace.run, trace.submitted_at, trace.ended_at, encode(trace).decode()
        self._database.write(("trace", job.id, trace.run), _PUT_TRACE, *columns)

    def delete(self, job_id: str) -> None:
        self._database.write(("job", job_id), "DELETE FROM jobs WHERE id = ?", job_id)
        self._changed(job_id, None, None)

    async def saved(self) -> None:
        await self._database.saved()

    def once_saved(self, action: Callable[[], object]) -> None:
        self._database.once_saved(action)

    async def get(self, job_id: str) -> Job | None:
        """Return the job's latest record. It stays the latest until the caller next awaits."""
        stored = [] if job_id in self.live else await self._select("WHERE id = ?", job_id)
        # It may have been accepted while the disk was being read.
        return self.live.get(job_id) or self._unsaved.get(job_id, next(iter(stored), None))

    async def ids(
        self, owner: str, prefix: str = "", *, unfinished: bool = False, limit: int = -1
    ) -> tuple[list[str], int]:
        """Return the ids of the owner's newest jobs, oldest first, and the number of all their jobs that match."""
        await self._database.try_saving()
        # The + makes SQLite use the index of ids, not that of owners.
        condition = "+owner = ?1 AND id BETWEEN ?2 AND ?2 || 'z'" if prefix else "owner = ?1 AND ?2 = ''"
        found = f"FROM jobs WHERE {condition} AND {_IS_UNFINISHED if unfinished else _IS_WANTED}"
        newest = f"SELECT id {found} ORDER BY submitted_at DESC, id DESC LIMIT ?3"
        job_ids = [job_id for (job_id,) in reversed(await self._database.read(newest, owner, prefix, limit))]
        if len(job_ids) != limit:
            return job_ids, len(job_ids)
        ((total,),) = await self._database.read(f"SELECT count(*) {found}", owner, prefix)
        return job_ids, total

    async def get_many(self, job_ids: Collection[str]) -> dict[str, Job]:
        """Return jobs by id, only for reading. Ask for a few hundred at most: records are decoded on the reactor."""
        found = {job_id: self.live[job_id] for job_id in job_ids if job_id in self.live}
        if others := [job_id for job_id in job_ids if job_id not in found]:
            stored = await self._select("WHERE id IN (SELECT value FROM json_each(?))", encode(others).decode())
            found |= {job.id: job for job in stored}
        return found

    async def due(self, now: float, limit: int, excluding: Collection[str]) -> list[Job]:
        """Return the jobs whose deadline has passed, after saving all pending writes.

        On a full disk it returns none, because a job's files may be deleted only after its end is saved.
        """
        if not await self._database.try_saving():
            return []
        condition = "WHERE deadline <= ? AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY deadline LIMIT ?"
        jobs = await self._select(condition, now, encode(list(excluding)).decode(), limit)
        return [job for job in jobs if job.deadline is not None and job.deadline <= now]

    async def has_jobs(self, owner: str) -> bool:
        rows = await self._database.read("SELECT 1 FROM jobs WHERE owner = ? LIMIT 1", owner)
        return bool(rows) or owner in self.live_by_owner

    async def _select(self, condition: str, *parameters: object) -> list[Job]:
        rows = await self._database.read(f"SELECT id, record FROM jobs {condition}", *parameters)
        return [job for job_id, record in rows if (job := self._latest(job_id, record))]

    def _latest(self, job_id: str, stored: str) -> Job | None:
        if job_id in self._unsaved:
            return self._unsaved[job_id]
        return self.live.get(job_id) or decode(stored, Job)

    def _changed(self, job_id: str, job: Job | None, once_saved: Callable[[], object] | None) -> None:
        def saved() -> None:
            latest = self._unsaved.get(job_id, job)
            if latest is job:
                self._unsaved.pop(job_id, None)
            if latest and once_saved:
                once_saved()

        self._unsaved[job_id] = job
        self._remember(job_id, job)
        self._database.once_saved(saved, urgent=once_saved is not None)

    def _remember(self, job_id: str, job: Job | None) -> None:
        """Keep a live job in memory, and drop any other."""
        self.tally.note(self.live.get(job_id), job)
        if job and job.is_live:
            if job_id not in self.live:
                self.live_by_owner[job.owner] += 1
            self.live[job_id] = job
        elif earlier := self.live.pop(job_id, None):
            self.live_by_owner[earlier.owner] -= 1
            if not self.live_by_owner[earlier.owner]:
                del self.live_by_owner[earlier.owner]
