"""Counts the unfinished jobs by queue and VO as they change, so that reading the counts never visits a job."""

from collections import Counter
from collections.abc import Iterable

from gateway.server.jobs import task_codes
from gateway.server.jobs.job import Job
from infoprovider.model.grid_jobs import GridJobs, JobCounts
from jobmanagers.states import BATCH, State

ByQueue = dict[str, JobCounts]

_NONE = JobCounts()
_STAGING = JobCounts(staging=1)
_CATEGORIES = {
    State.ACCEPTED: JobCounts(pre_lrms_waiting=1),
    State.PREPARING: _STAGING,
    State.READY: JobCounts(pre_lrms_waiting=1),
    State.SUBMITTING: JobCounts(pre_lrms_waiting=1),
    State.QUEUED: JobCounts(waiting=1),
    State.HELD: JobCounts(waiting=1),
    State.RUNNING: JobCounts(running=1),
    State.SUSPENDED: JobCounts(suspended=1),
    State.FINISHING: _STAGING,
}


class JobTally:
    """The numbers of unfinished jobs. The store tells it of every change."""

    def __init__(self) -> None:
        self._by_vo: dict[str, ByQueue] = {}  # in lower case; "" for the jobs that have no VO
        self._without_vo: dict[str, ByQueue] = {}  # by owner
        self._held: dict[str, ByQueue] = {}  # all under ""
        self.load: Counter[str] = Counter()  # how many copies and tasks each job manager has
        self.by_state: Counter[tuple[str, State, str]] = Counter()  # by queue, state and VO

    def note(self, old: Job | None, new: Job | None) -> None:
        """Count `new` in place of `old`, which are records of one job. None is a job that is not in the store."""
        self._count_state(old, -1)
        self._count_state(new, 1)
        if old and old.is_with_manager:
            self.load[old.manager] -= _size(old)
        if new and new.is_with_manager:
            self.load[new.manager] += _size(new)
        job = new or old
        if job and _if_held(old) != _if_held(new):
            _add(self._held, "", job.queue, _if_held(new) - _if_held(old))
        before, after = _category(old), _category(new)
        if job is None or before == after:
            return
        change = after if before is _NONE else after - before
        _add(self._by_vo, (job.vo or "").lower(), job.queue, change)
        if not job.vo:
            _add(self._without_vo, job.owner, job.queue, change)

    def _count_state(self, job: Job | None, sign: int) -> None:
        """An array stands for its tasks that have no record. They wait, even if the array is running."""
        if job is None or job.has_ended:
            return
        state = State.QUEUED if job.tasks and job.state is State.RUNNING else job.state
        key = job.queue, state, job.vo or ""
        self.by_state[key] += sign * (job.waiting_tasks if job.tasks else 1)
        if not self.by_state[key]:
            del self.by_state[key]

    def vos(self) -> list[str]:
        """Return the VOs that have unfinished jobs."""
        return [vo for vo in self._by_vo if vo]

    def counts(self, vos: Iterable[str], owner: str = "") -> GridJobs:
        """Return the counts for each queue, and for these VOs. The `owner`'s jobs that have no VO count for each VO."""
        owned = self._without_vo.get(owner, {})
        by_vo = {vo.lower(): _sum([self._by_vo.get(vo.lower(), {}), owned]) for vo in vos}
        return GridJobs(_sum(self._by_vo.values()), by_vo, _sum(self._held.values()))


def _size(job: Job) -> int:
    return task_codes.count(job.tasks, task_codes.IN_BATCH) if job.tasks else job.request.description.count


def _if_held(job: Job | None) -> JobCounts:
    return _category(job) if job and (job.on_hold or job.state is State.HELD) else _NONE


def _category(job: Job | None) -> JobCounts:
    """Return one job as counts."""
    if job is None or job.has_ended:
        return _NONE
    if job.tasks:  # Its tasks that have records count by themselves.
        in_batch = task_codes.count(job.tasks, task_codes.IN_BATCH) if job.state in BATCH else 0
        return JobCounts(waiting=in_batch, pre_lrms_waiting=job.waiting_tasks - in_batch)
    if job.state is State.ACCEPTED and job.request.staging.uploads:
        return _STAGING
    return _CATEGORIES[job.state]


def _add(table: dict[str, ByQueue], key: str, queue: str, change: JobCounts) -> None:
    """Change one count, and drop any entry that is left with no jobs."""
    queues = table.setdefault(key, {})
    queues[queue] = queues.get(queue, _NONE) + change
    if queues[queue] == _NONE:
        del queues[queue]
    if not queues:
        del table[key]


def _sum(parts: Iterable[ByQueue]) -> ByQueue:
    total: ByQueue = {}
    for part in parts:
        for queue, counts in part.items():
            total[queue] = total.get(queue, _NONE) + counts
    return total
