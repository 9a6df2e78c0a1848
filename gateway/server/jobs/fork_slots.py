"""Limits how many jobs run on the head node. A free slot goes to the owner with the fewest running jobs."""

from collections import Counter
from collections.abc import Collection
from operator import countOf

from gateway.server.jobs.job import Job
from jobmanagers.states import WITH_MANAGER, State


class ForkSlots:
    def __init__(self, slots: int, managers: Collection[str]) -> None:
        """The jobs of these `managers` run on the head node, and each needs one of the `slots`."""
        self._managers = managers
        self._slots = slots
        self._share = slots - slots // 16  # one owner's limit, so that long jobs cannot block all others
        self._running: dict[str, str] = {}  # owners by job
        self._waiting: dict[str, dict[str, None]] = {}  # jobs by owner; both in the order of their waiting

    def may_start(self, job: Job) -> bool:
        return job.manager not in self._managers or self._has_slot_for(job.owner)

    def note(self, job: Job) -> None:
        """Record a job's new state. Call this for every change."""
        if job.manager not in self._managers:
            return
        waiting = self._waiting.setdefault(job.owner, {})
        if job.state is State.READY and not job.on_hold:
            waiting[job.id] = None
        else:
            waiting.pop(job.id, None)
        if job.state not in WITH_MANAGER:
            self._running.pop(job.id, None)
        elif job.id not in self._running:
            self._running[job.id] = job.owner
            self._waiting[job.owner] = self._waiting.pop(job.owner)  # The owner moves to the end of the line.
        if not waiting:
            del self._waiting[job.owner]

    def next_job(self) -> str | None:
        """Return the id of a waiting job that may start now, if there is one."""
        if not self._waiting or len(self._running) >= self._slots:
            return None
        owner = min(self._waiting, key=Counter(self._running.values()).__getitem__)
        return next(iter(self._waiting[owner])) if self._has_slot_for(owner) else None

    def why_waiting(self) -> str:
        share = f", at most {self._share} of them for one user" if self._share < self._slots else ""
        return f"it waits for its turn: the head node runs {self._slots} jobs at a time{share}"

    def _has_slot_for(self, owner: str) -> bool:
        return len(self._running) < self._slots and countOf(self._running.values(), owner) < self._share
