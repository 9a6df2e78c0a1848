"""The caps on running and waiting jobs: the head node's slots, and those of each VO and queue.

A job that would pass a cap on running jobs stays in the gateway. When there is room, it goes to the owner who has the
fewest jobs started.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from gateway.config import Config
from gateway.server.jobs.job import Job
from gateway.settings.policy import PolicySettings
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import WAITING, WITH_MANAGER, State


class _Kind(Enum):
    HEAD_NODE = auto()
    ACCOUNT_ON_HEAD_NODE = auto()
    OWNER_ON_HEAD_NODE = auto()
    OWNER_IN_POOL = auto()
    QUEUE = auto()
    VO = auto()


_Group = tuple[_Kind, str]  # jobs that are counted together
_Line = tuple[str, str, str]  # the owner, queue and VO of jobs that wait for the same caps


@dataclass(frozen=True)
class _Counted:
    """How one job is counted."""

    started: int = 0  # 1 if a job manager has it, so that it runs or may do so at any moment
    waiting: int = 0  # 1 if it waits. An array counts its waiting tasks that have no record


class Caps:
    def __init__(self, config: Config, troubles: Mapping[str, str]) -> None:
        """`troubles` says for each account whose work cannot go on why that is."""
        self._troubles = troubles
        self._config = config
        self._counted: dict[str, _Counted] = {}  # by job
        self._started: Counter[_Group] = Counter()
        self._waiting: Counter[_Group] = Counter()
        self._lines: dict[_Line, dict[str, Job]] = {}  # both in the order of their waiting

    def check_room(self, job: Job, tasks: int = 1) -> None:
        """Raise `JobError` if a job, or this many of its tasks, would pass a cap on waiting or could never start."""
        for kind, name, policy in self._policies(job):
            copies = job.request.description.count
            if policy.max_running and copies > policy.max_running:
                message = f"the job has {copies} copies, and {_title(kind, name)} may run {policy.max_running} at once"
                raise JobError(Cause.BAD_VALUE, message, "count")
            waiting = copies * tasks
            if policy.max_waiting and waiting > policy.max_waiting:
                message = (
                    f"this would be {waiting} waiting jobs, and {_title(kind, name)} may have {policy.max_waiting}"
                )
                raise JobError(Cause.BAD_VALUE, message, "array" if job.tasks else "count")
            if policy.max_waiting and self._waiting[kind, name] + waiting > policy.max_waiting:
                message = f"{_title(kind, name)} may have {policy.max_waiting} waiting jobs here; try again later"
                raise JobError(Cause.UNAVAILABLE, message)

    def limits_running(self, job: Job) -> bool:
        """Tell whether the job's queue or VO has a cap on running jobs."""
        return any(policy.max_running for _, _, policy in self._policies(job))

    def may_start(self, job: Job) -> bool:
        """Tell whether the job is first in its line, and there is room for it."""
        line = self._lines.get(_line(job))
        return (not line or next(iter(line)) == job.id) and not self.obstacle(job)

    def obstacle(self, job: Job) -> str:
        """Return which cap keeps the job from starting, or "" if none does."""
        if job.runs_on_head_node:
            slots = self._config.fork.slots
            share = slots - slots // 16  # one owner's limit, so that long jobs cannot block all others
            if job.account in self._troubles:
                return self._troubles[job.account]
            # Nobody can see whether the jobs of such an account still run, so they keep no slot from others.
            unseen = sum(self._started[_Kind.ACCOUNT_ON_HEAD_NODE, account] for account in self._troubles)
            if self._started[_Kind.HEAD_NODE, ""] - unseen >= slots or self._started[_owner(job)] >= share:
                for_one = f", at most {share} of them for one user" if share < slots else ""
                return f"the head node runs {slots} jobs at a time{for_one}"
        for kind, name, policy in self._policies(job):
            started = self._started[kind, name]
            # After a cap is lowered, a job may have more copies than it allows. Such a job runs alone.
            if policy.max_running and started and started + job.request.description.count > policy.max_running:
                return f"{_title(kind, name)} may run {policy.max_running} jobs at a time"
        return ""

    def note(self, job: Job) -> None:
        """Record a job's new state. Call this for every change."""
        before, after = self._counted.pop(job.id, _Counted()), _counted(job)
        if after.started or after.waiting:
            self._counted[job.id] = after
        if after != before:
            for group, size in _groups(job):
                _add(self._started, group, size * (after.started - before.started))
                _add(self._waiting, group, size * (after.waiting - before.waiting))
        key = _line(job)
        if job.state is State.READY and not job.on_hold and not job.tasks:
            self._lines.setdefault(key, {})[job.id] = job
        elif job.id in self._lines.get(key, ()):
            line = self._lines.pop(key)
            del line[job.id]
            if line:
                self._lines[key] = line  # It moves behind the other lines.

    def next_job(self) -> str | None:
        """Return the id of a waiting job that may start now, if there is one."""
        firsts = [next(iter(line.values())) for line in self._lines.values()]
        firsts.sort(key=lambda job: self._started[_owner(job)])
        return next((job.id for job in firsts if not self.obstacle(job)), None)

    def _policies(self, job: Job) -> Iterator[tuple[_Kind, str, PolicySettings]]:
        if queue := self._config.queues.get(job.queue):
            yield _Kind.QUEUE, job.queue, queue
        if policy := self._config.vo_policy(job.vo):
            yield _Kind.VO, str(job.vo).lower(), policy


def _counted(job: Job) -> _Counted:
    if job.tasks:
        return _Counted(waiting=0 if job.has_ended else job.waiting_tasks)
    return _Counted(int(job.state in WITH_MANAGER), int(job.state in WAITING))


def _groups(job: Job) -> Iterator[tuple[_Group, int]]:
    """Yield each group that the job belongs to, with how much it counts there."""
    copies = job.request.description.count
    yield _owner(job), 1
    yield (_Kind.QUEUE, job.queue), copies
    if job.vo:
        yield (_Kind.VO, job.vo.lower()), copies
    if job.runs_on_head_node:
        yield (_Kind.HEAD_NODE, ""), 1
        yield (_Kind.ACCOUNT_ON_HEAD_NODE, job.account), 1


def _owner(job: Job) -> _Group:
    on_head_node = job.runs_on_head_node
    return _Kind.OWNER_ON_HEAD_NODE if on_head_node else _Kind.OWNER_IN_POOL, job.owner


def _line(job: Job) -> _Line:
    return job.owner, job.queue, job.vo or ""


def _add(counts: Counter[_Group], group: _Group, change: int) -> None:
    counts[group] += change
    if not counts[group]:
        del counts[group]


def _title(kind: _Kind, name: str) -> str:
    return f"the VO {name}" if kind is _Kind.VO else f"the queue {name}"
