"""The interface through which the server follows the jobs of all accounts in one scheduler, with one query."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jobmanagers.states import State

Rows = list[tuple[str, ...]]
"""What the scheduler says of one job. Only its back end knows the columns."""

_BY_PRECEDENCE = (State.HELD, State.RUNNING, State.SUSPENDED, State.QUEUED)


class ListedJob(NamedTuple):
    state: State | None  # FINISHING if it needs its agent in any case; None while it is between two states
    rows: Rows


Listing = dict[tuple[str, str, str], ListedJob]  # by account, job id and run id


class QueueLister(ABC):
    """Runs in the server, as the gateway's own account. What it finds only decides which agents are woken."""

    shortest_pause: float  # between two listings, just after a job has changed
    longest_pause: float  # while nothing changes
    pause_per_second: float  # that a listing takes. This keeps the load on a large scheduler small

    @abstractmethod
    async def list_jobs(self, accounts: Collection[str]) -> Listing:
        """List at least these accounts' jobs. Raises `PoolError` if the scheduler does not answer."""

    def is_news(self, end_of_record: bytes) -> bool:
        """Tell whether the latest addition to a job's record file may have changed the job's state."""
        return False

    async def stop(self) -> None:  # noqa: B027
        """End any process that it has started."""


def state_of_copies(states: Iterable[State | None]) -> State | None:
    """A job is held if any copy is, and has ended once all have."""
    present = set(states)
    for state in _BY_PRECEDENCE:
        if state in present:
            return state
    return None if None in present else State.FINISHING
