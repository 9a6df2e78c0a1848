"""Which fork jobs may run. A free place goes to the owner who has the fewest, so that nobody starves."""

from collections import Counter
from collections.abc import Collection
from operator import countOf

from gateway.server.jobs.job import Job
from jobmanagers.states import WITH_MANAGER, State


class ForkSlots:
    def __init__(self, places: int, managers: Collection[str]) -> None:
        """The jobs of these `managers` run on the head node, and need a slot."""
        self._managers = managers
        self._places = places
        self._share = places - places // 16  # one owner's most, lest their long jobs shut the others out
        self._running: dict[str, str] = {}  # owners by job
        self._waiting: dict[str, dict[str, None]] = {}  # jobs by owner; both in the order of their waiting

    def may_start(self, job: Job) -> bool:
        return job.manager not in self._managers or self._has_place_for(job.owner)

    def note(self, job: Job) -> None:
        """To be told of every change."""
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
            self._waiting[job.owner] = self._waiting.pop(job.owner)
        if not waiting:
            del self._waiting[job.owner]

    def next_job(self) -> str | None:
        if not self._waiting or len(self._running) >= self._places:
            return None
        owner = min(self._waiting, key=Counter(self._running.values()).__getitem__)
        return next(iter(self._waiting[owner])) if self._has_place_for(owner) else None

    def why_waiting(self) -> str:
        share = f", at most {self._share} of them for one user" if self._share < self._places else ""
        return f"it waits for its turn: the head node runs {self._places} jobs at a time{share}"

    def _has_place_for(self, owner: str) -> bool:
        return len(self._running) < self._places and countOf(self._running.values(), owner) < self._share
