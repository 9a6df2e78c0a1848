"""What keeps jobs from moving for a reason on the site's side. `/health`, the metrics and the admin all read this."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from gateway.server.audit import audit
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic
from infoprovider.support.values import replace

_CHECK_SECONDS = 1


class Kind(StrEnum):
    """Each kind is a label of a metric, and has a rule in `alerts.yml` and a row in the admin guide."""

    STORE = auto()
    DISK = auto()
    DAMAGED = auto()
    SCHEDULER = auto()
    ACCOUNT = auto()
    SUBMITTING = auto()
    CANCELLING = auto()
    DELETING = auto()
    CERTIFICATE = auto()
    ACCESS = auto()
    PORTS = auto()


@dataclass(frozen=True)
class Problem:
    kind: Kind
    summary: str
    """A fixed sentence for anyone to read, so it names no user, path or address. All else is only for the admin."""
    details: str = ""
    accounts: Collection[str] = ()
    jobs: Collection[str] = ()
    since: float | None = None
    """In seconds since the epoch. If a source gives none, it is when the problem was first seen."""


Source = Callable[[], Iterable[Problem]]


class Health(Periodic):
    """Asks each source for its present problems, every second and whenever someone wants to know."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock, _CHECK_SECONDS, self._check)
        self._sources: list[Source] = []
        self._first_seen: dict[tuple[Kind, str], float] = {}

    def add(self, source: Source) -> None:
        """Add a source. It runs on the reactor every second, so it must not block or visit every job."""
        self._sources.append(source)

    def problems(self) -> list[Problem]:
        """Return the present problems, and log those that have begun or ended."""
        found = [problem for source in self._sources for problem in source()]
        earlier, self._first_seen = self._first_seen, {}
        for problem in found:
            key = problem.kind, problem.summary
            if key not in earlier and key not in self._first_seen:
                audit("problem.began", kind=problem.kind, reason=problem.summary, details=problem.details)
            self._first_seen[key] = earlier.get(key) or time.time()
        for kind, summary in earlier.keys() - self._first_seen.keys():
            audit("problem.ended", kind=kind, reason=summary)
        return [replace(each, since=each.since or self._first_seen[each.kind, each.summary]) for each in found]

    def summaries(self) -> list[tuple[Kind, str]]:
        """Return the kinds and public sentences that the last call of `problems` found, each once."""
        return list(self._first_seen)

    async def _check(self) -> None:
        self.problems()
