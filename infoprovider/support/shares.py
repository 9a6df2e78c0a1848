"""A limited number of places, shared fairly among owners and among each owner's jobs."""

import heapq
import itertools
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from twisted.internet.defer import Deferred

AT_ONCE = 8  # the most places that one job usually asks for


@dataclass
class _Owner:
    total: int = 0  # places held
    last_turn: int = 0
    held: Counter[str] = field(default_factory=Counter)  # by job
    waiting: dict[str, deque[Deferred[None]]] = field(default_factory=dict)  # by job
    line: list[tuple[int, int, str]] = field(default_factory=list)  # a heap of the waiting jobs that hold no place


class Shares:
    """Gives out places. Work may hold one for hours, so some are kept free for those who come later.

    - A place goes to the owner who holds the fewest. An owner leaves one free for every eight that it holds.
    - Of an owner's jobs, those with no place go first, and among those a small job goes some way ahead.
    - A job gets further places only while its owner holds less than an eighth of all.
    """

    def __init__(self, places: int) -> None:
        self.places = places
        self._taken = self._turn = 0
        self._arrivals = itertools.count()
        self._owners: dict[str, _Owner] = {}
        self._is_granting = False

    @asynccontextmanager
    async def place(self, owner_name: str, job: str, size: int = 1) -> AsyncIterator[None]:
        """Wait for a place, and hold it. `size` is how many pieces of work the job has."""
        owner = self._owners.setdefault(owner_name, _Owner())
        if job not in owner.waiting and job not in owner.held:
            self._line_up(owner, job, size)
        waiter = Deferred[None]()
        owner.waiting.setdefault(job, deque()).append(waiter)
        try:
            self._grant()
            await waiter
            yield
        finally:
            if waiter in owner.waiting.get(job, ()):
                _stop_waiting(owner, job, waiter)
            else:
                self._release(owner, job, size)
            if not (owner.total or owner.waiting):
                del self._owners[owner_name]
            self._grant()

    def _line_up(self, owner: _Owner, job: str, size: int) -> None:
        """Put a job in line. The turns go on, so smaller jobs can pass it only for a while."""
        due = self._turn + min(size, AT_ONCE) * max(self.places, len(owner.waiting))
        heapq.heappush(owner.line, (due, next(self._arrivals), job))

    def _release(self, owner: _Owner, job: str, size: int) -> None:
        self._taken -= 1
        owner.total -= 1
        owner.held[job] -= 1
        if not owner.held[job]:
            del owner.held[job]
            if job in owner.waiting:
                self._line_up(owner, job, size)

    def _grant(self) -> None:
        """Give out the free places. A call from a waiter that has just been woken is left to the outer call's loop."""
        if self._is_granting:
            return
        self._is_granting = True
        while chosen := self._choose():
            owner, job = chosen
            self._taken += 1
            self._turn += 1
            owner.total += 1
            owner.held[job] += 1
            owner.last_turn = self._turn
            waiter = owner.waiting[job][0]
            _stop_waiting(owner, job, waiter)
            waiter.callback(None)
        self._is_granting = False

    def _choose(self) -> tuple[_Owner, str] | None:
        allowed = AT_ONCE * (self.places - self._taken)
        owners = [owner for owner in self._owners.values() if owner.waiting and owner.total < allowed]
        for owner in sorted(owners, key=lambda owner: (owner.total, owner.last_turn)):
            while owner.line:
                *_, job = heapq.heappop(owner.line)
                if job in owner.waiting and job not in owner.held:
                    return owner, job
            if owner.total < max(AT_ONCE, self.places // AT_ONCE):
                return owner, min(owner.waiting, key=owner.held.__getitem__)
        return None


def _stop_waiting(owner: _Owner, job: str, waiter: Deferred[None]) -> None:
    owner.waiting[job].remove(waiter)
    if not owner.waiting[job]:
        del owner.waiting[job]
