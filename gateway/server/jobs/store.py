"""The store of jobs. Live jobs are in memory as well as on the disk; ended ones are read when they are needed."""

import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from gateway.model.encoding import decode, encode
from gateway.server.jobs import task_codes
from gateway.server.jobs.damage import DECODING_ERRORS, Damage
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.sharing import share_values
from gateway.server.jobs.sizes import JobSizes
from gateway.server.jobs.tally import JobTally
from gateway.server.jobs.tasks import TaskRecord, codes_with, lost_task, position_of, record_of, task_at
from gateway.server.jobs.traces import trace_of
from gateway.server.jobs.usage import UsageCounters, save_usage
from infoprovider.support.services import AsyncService
from infoprovider.support.values import replace
from jobmanagers.arrays import array_id_of, split_task_id
from jobmanagers.states import State

_UNWANTED = "unwanted"  # in the state column, so that lists skip the job
_PUT = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_PUT_CODES = "INSERT OR REPLACE INTO arrays VALUES (?, compressed(?))"
_PUT_TASK = "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)"
_PUT_TRACE = "INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, ?)"
_PUT_UPLOAD = "INSERT OR IGNORE INTO uploads VALUES (?, ?)"
_RECORD = "CAST(record AS BLOB)"  # SQLite would fail the whole query for one text that is not UTF-8.
_IS_LISTED = "id IN (SELECT value FROM json_each(?))"
_IN_LISTED_ROWS = "WHERE jobs.rowid IN (SELECT value FROM json_each(?))"
_ENDED_ARRAYS_KEPT = 16
_LOADED_AT_ONCE = 500


@dataclass(frozen=True)
class Wanted:
    """Which of an owner's jobs to list."""

    prefix: str = ""  # of the id
    states: Collection[State] = tuple(State)
    name: str | None = None  # a pattern with * and ?


class JobStore(AsyncService):
    """Reads and writes jobs. A read always sees the latest write, even one that is not yet on the disk.

    A task is read and written like any job, though it is made from its array's record.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, Job | None] = {}  # None for one that is being deleted
        self._ended_arrays: dict[str, Job] = {}  # the last that were read, because each read of a task needs its array
        self.live: dict[str, Job] = {}
        self.live_by_owner: Counter[str] = Counter()  # without tasks
        self.live_tasks: dict[str, set[str]] = {}  # by array
        self._with_uploads: set[str] = set()  # the jobs that have rows in the table of uploads
        self.live_arrays: set[str] = set()
        self._models: dict[str, Job] = {}  # by owner: the last job that became live
        self.tally = JobTally()
        self.sizes = JobSizes()
        self.usage_counters = UsageCounters(database)

    async def start(self) -> None:
        await self.usage_counters.start()
        self._database.on_set_aside = self._write_again
        await self._load_jobs()
        task_ids = [task_id for (task_id,) in await self._database.read("SELECT id FROM tasks WHERE live")]
        for task in sorted(await self._tasks(task_ids), key=lambda task: (len(task.id), task.id)):
            self._remember(task.id, task)

    async def _load_jobs(self) -> None:
        """Read the live jobs, oldest first. They come in parts, because memory that is freed is seldom given back."""
        uploads: defaultdict[str, list[str]] = defaultdict(list)
        for job_id, path in await self._database.read("SELECT job, path FROM uploads"):
            uploads[job_id].append(path)
        self._with_uploads = set(uploads)
        rows = [row for (row,) in await self._database.read("SELECT rowid FROM jobs WHERE live ORDER BY submitted_at")]
        for start in range(0, len(rows), _LOADED_AT_ONCE):
            part = await self._rows(_IN_LISTED_ROWS, encode(rows[start : start + _LOADED_AT_ONCE]).decode())
            found = [(job, record) for job_id, record, codes in part if (job := self._latest(job_id, record, codes))]
            for job, record in sorted(found, key=lambda each: each[0].submitted_at):
                self.sizes.note(job, record)
                if job.id in uploads:
                    self._remember(
                        job.id, replace(job, uploaded=tuple(dict.fromkeys([*job.uploaded, *uploads[job.id]])))
                    )
                else:
                    self._remember(job.id, job)

    def introduce(self, job: Job) -> None:
        """Make a new job known, just before its first `put`."""
        self._remember(job.id, job)

    def is_latest(self, job: Job) -> bool:
        """Tell whether this is the job's latest record. One that is not in memory has ended, or has none yet."""
        if latest := self._in_memory(job.id):
            return latest is job
        return not job.is_live or self.is_unfinished(job.id, job.owner)

    def put(self, job: Job, once_saved: Callable[[], object] | None = None) -> None:
        """Write the job, and call `once_saved` when it is on the disk.

        Without `once_saved`, the write waits for the next commit, at most a second away. Use that only for a clean-up
        step that can be repeated if a crash loses the write.
        """
        if job.array_id:
            own = record_of(job)
            self._database.write(("job", job.id), _PUT_TASK, job.id, job.is_live, own.deadline, encode(own).decode())
        else:
            state = _UNWANTED if job.unwanted else job.state.value
            times = job.deadline, job.submitted_at, job.outcome.wall_time, job.outcome.cpu_time
            record = encode(replace(job, tasks=b"") if job.tasks else job)
            self._database.write(("job", job.id), _PUT, job.id, job.owner, state, job.is_live, *times, record.decode())
            self.sizes.note(job, record)
            if job.state is not State.ACCEPTED:
                self._delete_uploads(job.id)
        if job.tasks:
            self._database.write(("codes", job.id), _PUT_CODES, job.id, job.tasks)
        self._changed(job.id, job, once_saved)

    def put_codes(self, array: Job) -> None:
        """Write an array of which only `tasks` has changed. This shares a commit with the next `put`."""
        self._database.write(("codes", array.id), _PUT_CODES, array.id, array.tasks)
        self._changed(array.id, array, None)

    def put_uploads(self, job: Job, paths: Iterable[str]) -> None:
        """Write a job of which only `uploaded` has changed, by these paths. Its record may list thousands."""
        for path in paths:
            self._database.write(("upload", job.id, path), _PUT_UPLOAD, job.id, path)
        self._with_uploads.add(job.id)
        self._changed(job.id, job, None)

    def put_usage(self, job: Job) -> None:
        """Record an ended job's usage and its trace. They share a commit with a `put` before the next wait."""
        if not job.tasks:  # Each task has a usage record of its own.
            save_usage(self._database, job)
        trace = trace_of(job)
        columns = job.id, trace.run, trace.submitted_at, trace.ended_at, encode(trace).decode()
        self._database.write(("trace", job.id, trace.run), _PUT_TRACE, *columns)

    def delete(self, job: Job) -> None:
        """Delete a job's record. With an array, those of its tasks go too."""
        if job.array_id:
            self.delete_task(job.id)
            return
        self._database.write(("job", job.id), "DELETE FROM jobs WHERE id = ?", job.id)
        self._delete_uploads(job.id)
        if job.tasks:
            self._database.write(("codes", job.id), "DELETE FROM arrays WHERE id = ?", job.id)
            self._database.write(("tasks", job.id), "DELETE FROM tasks WHERE id > ?1 AND id < ?1 || '/'", job.id)
        self._changed(job.id, None, None)

    def delete_task(self, task_id: str) -> None:
        self._database.write(("job", task_id), "DELETE FROM tasks WHERE id = ?", task_id)
        self._changed(task_id, None, None)

    async def saved(self) -> None:
        await self._database.saved()

    def once_saved(self, action: Callable[[], object]) -> None:
        self._database.once_saved(action)

    async def get(self, job_id: str) -> Job | None:
        """Return the job's latest record. It stays the latest until the caller next awaits."""
        if job := self._in_memory(job_id):
            return job
        stored = await self._tasks([job_id]) if "." in job_id else await self._select("WHERE id = ?", job_id)
        # It may have been accepted while the disk was being read.
        return self._in_memory(job_id) or next(iter(stored), None)

    async def ids(self, owner: str, wanted: Wanted = Wanted(), limit: int = -1) -> tuple[list[str], int]:
        """Return the ids of the owner's newest jobs, oldest first, and the number of all their jobs that match."""
        await self._database.try_saving()
        # The + makes SQLite use the index of ids, not that of owners.
        condition = "+owner = ?1 AND id BETWEEN ?2 AND ?2 || 'z'" if wanted.prefix else "owner = ?1 AND ?2 = ''"
        has_name = "?3 IS NULL" if wanted.name is None else "json_extract(record, '$.request.name') GLOB ?3"
        states = ", ".join(f"'{state}'" for state in wanted.states)
        found = f"FROM jobs WHERE {condition} AND state IN ({states}) AND {has_name}"
        parameters = owner, wanted.prefix, wanted.name and wanted.name.replace("[", "[[]")
        newest = f"SELECT id {found} ORDER BY submitted_at DESC, id DESC LIMIT ?4"
        job_ids = [job_id for (job_id,) in reversed(await self._database.read(newest, *parameters, limit))]
        if len(job_ids) != limit:
            return job_ids, len(job_ids)
        ((total,),) = await self._database.read(f"SELECT count(*) {found}", *parameters)
        return job_ids, total

    async def get_many(self, job_ids: Collection[str]) -> dict[str, Job]:
        """Return jobs by id, only for reading. Ask for a few hundred at most: records are decoded on the reactor."""
        found = {job_id: job for job_id in job_ids if (job := self._in_memory(job_id))}
        if others := [job_id for job_id in job_ids if job_id not in found and "." not in job_id]:
            found |= {job.id: job for job in await self._select(f"WHERE {_IS_LISTED}", encode(others).decode())}
        if tasks := [job_id for job_id in job_ids if job_id not in found and "." in job_id]:
            found |= {task.id: task for task in await self._tasks(tasks)}
        return found

    def is_unfinished(self, job_id: str, owner: str) -> bool:
        """Tell whether the owner has a job or a task with this id that has not ended."""
        if job := self.live.get(job_id):
            return job.owner == owner and not job.has_ended
        array = self.live.get(array_id_of(job_id))
        if array is None or array.owner != owner or (position := position_of(job_id, array)) is None:
            return False
        return array.tasks[position] in task_codes.UNRECORDED

    async def due(self, now: float, limit: int, excluding: Collection[str], *, of_tasks: bool = False) -> list[Job]:
        """Return the jobs, or the tasks, whose deadline has passed, after saving all pending writes.

        On a full disk it returns none, because a job's files may be deleted only after its end is saved.
        """
        if not await self._database.try_saving():
            return []
        condition = f"WHERE deadline <= ? AND NOT {_IS_LISTED} ORDER BY deadline LIMIT ?"
        parameters = now, encode(list(excluding)).decode(), limit
        if of_tasks:
            rows = await self._database.read(f"SELECT id FROM tasks {condition}", *parameters)
            jobs = await self._tasks([task_id for (task_id,) in rows]) if rows else []
        else:
            jobs = await self._select(condition, *parameters)
        return [job for job in jobs if job.deadline is not None and job.deadline <= now]

    async def has_jobs(self, owner: str) -> bool:
        rows = await self._database.read("SELECT 1 FROM jobs WHERE owner = ? LIMIT 1", owner)
        return bool(rows) or owner in self.live_by_owner

    def _in_memory(self, job_id: str) -> Job | None:
        return self.live.get(job_id) or self._unsaved.get(job_id) or self._ended_arrays.get(job_id)

    def _delete_uploads(self, job_id: str) -> None:
        if job_id in self._with_uploads:
            self._with_uploads.remove(job_id)
            self._database.write(("uploads", job_id), "DELETE FROM uploads WHERE job = ?", job_id)

    def _write_again(self, job_id: str) -> None:
        """Repair a damaged row from the memory."""
        if job := self.live.get(job_id):
            self.put(job)

    async def _rows(self, condition: str, *parameters: object) -> list[tuple[str, bytes, bytes | None]]:
        source = "jobs LEFT JOIN arrays USING (id)"
        return await self._database.read(f"SELECT id, {_RECORD}, codes FROM {source} {condition}", *parameters)

    async def _select(self, condition: str, *parameters: object) -> list[Job]:
        return [job for row in await self._rows(condition, *parameters) if (job := self._latest(*row))]

    def _latest(self, job_id: str, record: bytes, codes: bytes | None) -> Job | None:
        if (job := self._in_memory(job_id)) or job_id in self._unsaved:
            return job
        try:
            job = _decoded(job_id, record, codes)
        except DECODING_ERRORS as error:
            self._database.set_aside(Damage("jobs", "id = ?", [job_id], str(error)))
            return None
        if job.tasks:
            self._keep_if_ended(job)
        return job

    async def _tasks(self, task_ids: Collection[str]) -> list[Job]:
        """Return the latest records of those of these tasks that exist."""
        array_ids = {named[0] for named in map(split_task_id, task_ids) if named}
        # One query reads the arrays too, so that nothing can change between reading them and reading their tasks.
        known = {array_id: array for array_id in array_ids if (array := self._in_memory(array_id))}
        rows = await self._database.read(
            f"SELECT id, {_RECORD}, codes FROM jobs JOIN arrays USING (id) WHERE {_IS_LISTED}"
            f" UNION ALL SELECT id, {_RECORD}, NULL FROM tasks WHERE {_IS_LISTED}",
            *(encode(list(ids)).decode() for ids in (array_ids - known.keys(), task_ids)),
        )
        arrays = {array_id: self._in_memory(array_id) or array for array_id, array in known.items()}
        arrays |= {row[0]: array for row in rows if row[2] is not None and (array := self._latest(*row))}
        return list(self._made_tasks(task_ids, arrays, {row[0]: row[1] for row in rows}))

    def _made_tasks(self, task_ids: Iterable[str], arrays: dict[str, Job], records: dict[str, bytes]) -> Iterable[Job]:
        for task_id in task_ids:
            array = arrays.get(array_id_of(task_id))
            if task := self._in_memory(task_id):
                yield task
            elif array and (position := position_of(task_id, array)) is not None:
                has_record = task_id in records and task_id not in self._unsaved
                try:
                    task = task_at(array, position, decode(records[task_id], TaskRecord) if has_record else None)
                except DECODING_ERRORS as error:
                    self._database.set_aside(Damage("tasks", "id = ?", [task_id], str(error)))
                    task = lost_task(array, position, time.time())
                    arrays[array.id] = replace(array, tasks=codes_with(array, task))
                    self.put_codes(arrays[array.id])
                    self.put(task)
                    if array.tasks[position] in task_codes.UNFINISHED:
                        self.put_usage(task)
                yield task

    def _keep_if_ended(self, array: Job) -> None:
        if not array.is_live:
            self._ended_arrays[array.id] = array
        if len(self._ended_arrays) > _ENDED_ARRAYS_KEPT:
            del self._ended_arrays[next(iter(self._ended_arrays))]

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
        self._ended_arrays.pop(job_id, None)
        if job and job.tasks:
            self._keep_if_ended(job)
        if job and job.is_live:
            if job_id not in self.live:
                self._add_live(job)
            self.live[job_id] = job
        elif earlier := self.live.pop(job_id, None):
            self._remove_live(earlier)
            self.sizes.forget(earlier)

    def _add_live(self, job: Job) -> None:
        if job.array_id:
            self.live_tasks.setdefault(job.array_id, set()).add(job.id)
        else:
            self.live_by_owner[job.owner] += 1
            if model := self._models.get(job.owner):
                share_values(job, model)
            self._models[job.owner] = job
            if job.tasks:
                self.live_arrays.add(job.id)

    def _remove_live(self, job: Job) -> None:
        if job.array_id:
            self.live_tasks[job.array_id].remove(job.id)
            if not self.live_tasks[job.array_id]:
                del self.live_tasks[job.array_id]
        else:
            self.live_arrays.discard(job.id)
            self.live_by_owner[job.owner] -= 1
            if not self.live_by_owner[job.owner]:
                del self.live_by_owner[job.owner], self._models[job.owner]


def _decoded(job_id: str, record: bytes, codes: bytes | None) -> Job:
    """Return the job in a row. Raises one of `DECODING_ERRORS` if the row is damaged."""
    job = decode(record, Job)
    if job.id != job_id:
        raise ValueError(f"the record is that of the job {job.id}")
    if array := job.request.description.array:
        job = replace(job, tasks=zlib.decompress(codes or b""))
        if not len(job.tasks) == len(array.numbers) == task_codes.count(job.tasks, task_codes.ALL):
            raise ValueError("the codes do not fit the array's tasks")
    return job
