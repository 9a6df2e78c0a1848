"""The jobs. Live ones are in memory as well as on the disk; those that have ended are read when asked for."""

from collections import Counter
from collections.abc import Callable

from gateway.encoding import decode, encode
from gateway.jobs.database import Database
from gateway.jobs.job import Job

_PUT = """
    INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET state = excluded.state, live = excluded.live, deadline = excluded.deadline, record = excluded.record
"""


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, Job | None] = {}  # None for one that is being deleted
        self.live: dict[str, Job] = {}
        self.live_by_owner: Counter[str] = Counter()

    async def load(self) -> None:
        for (record,) in await self._database.read("SELECT record FROM jobs WHERE live ORDER BY submitted_at"):
            job = decode(record, Job)
            self._remember(job.id, job)

    def put(self, job: Job, once_saved: Callable[[], object] = lambda: None) -> None:
        row = job.id, job.owner, job.state.value, job.is_live, job.deadline, job.submitted_at, encode(job).decode()
        self._database.write(("job", job.id), _PUT, *row)
        self._changed(job.id, job, once_saved)

    def delete(self, job_id: str) -> None:
        self._database.write(("job", job_id), "DELETE FROM jobs WHERE id = ?", job_id)
        self._changed(job_id, None, lambda: None)

    def once_saved(self, action: Callable[[], object]) -> None:
        self._database.once_saved(action)

    async def get(self, job_id: str) -> Job | None:
        """The latest record, which stays so until the caller next waits."""
        if job_id in self.live:
            return self.live[job_id]
        return next(iter(await self._select("WHERE id = ?", job_id)), None)

    async def due(self, now: float, most: int) -> list[Job]:
        jobs = await self._select("WHERE deadline <= ? ORDER BY deadline LIMIT ?", now, most)
        return [job for job in jobs if job.deadline is not None and job.deadline <= now]

    async def has_jobs(self, owner: str) -> bool:
        rows = await self._database.read("SELECT 1 FROM jobs WHERE owner = ? LIMIT 1", owner)
        return bool(rows) or owner in self.live_by_owner

    async def _select(self, condition: str, *parameters: object) -> list[Job]:
        rows = await self._database.read(f"SELECT id, record FROM jobs {condition}", *parameters)
        jobs = (self._unsaved[job_id] if job_id in self._unsaved else decode(record, Job) for job_id, record in rows)
        return [job for job in jobs if job]

    def _changed(self, job_id: str, job: Job | None, once_saved: Callable[[], object]) -> None:
        def saved() -> None:
            latest = self._unsaved.get(job_id, job)
            if latest is job:
                self._unsaved.pop(job_id, None)
            if latest:
                once_saved()

        self._unsaved[job_id] = job
        self._remember(job_id, job)
        self._database.once_saved(saved)

    def _remember(self, job_id: str, job: Job | None) -> None:
        if job and job.is_live:
            self.live_by_owner[job.owner] += job_id not in self.live
            self.live[job_id] = job
        elif earlier := self.live.pop(job_id, None):
            self.live_by_owner[earlier.owner] -= 1
            if not self.live_by_owner[earlier.owner]:
                del self.live_by_owner[earlier.owner]
