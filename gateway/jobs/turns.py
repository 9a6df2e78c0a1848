"""Which fork jobs may run. A free place goes to the owner who has the fewest, so that nobody starves."""

from collections import Counter

from gateway.jobs.job import Job
from jobmanagers.states import WITH_MANAGER, State


class Turns:
    def __init__(self, places: int) -> None:
        self._places = places
        self._running: dict[str, str] = {}  # owners by job
        self._waiting: dict[str, dict[str, None]] = {}  # jobs by owner; both in the order of their waiting

    def may_start(self, job: Job) -> bool:
        return job.manager != "fork" or len(self._running) < self._places

    def note(self, job: Job) -> None:
        """To be told of every change."""
        if job.manager != "fork":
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
        running = Counter(self._running.values())
        return next(iter(self._waiting[min(self._waiting, key=running.__getitem__)]))

    def why_waiting(self) -> str:
        return f"it waits for its turn: the head node runs {self._places} jobs at a time"
