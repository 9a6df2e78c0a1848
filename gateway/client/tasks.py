"""The tasks of an array that has been submitted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import merge

from gateway.model.documents import JobRecord, TaskState
from jobmanagers.arrays import read_numbers

ENDED_TASKS = (TaskState.SUCCEEDED, TaskState.FAILED, TaskState.CANCELLED)


@dataclass(frozen=True)
class Tasks:
    """An array's tasks at one moment.

    Attributes:
        job: The array's record.
        ranges: The numbers of the tasks in each state, as a text such as `1-3,7`.
    """

    job: JobRecord
    ranges: Mapping[TaskState, str]

    def numbers(self, *states: TaskState) -> Iterator[int]:
        """Yield the numbers of the tasks in these states, or of all tasks, in rising order."""
        # These texts change all the time, so they are kept out of the cache.
        texts = filter(None, map(self.ranges.get, states or TaskState))
        return merge(*map(read_numbers.__wrapped__, texts))


def count(array: JobRecord, *states: TaskState) -> int:
    """Return how many of an array's tasks are in these states, or how many it has."""
    return sum((array.tasks or {}).get(state, 0) for state in states or TaskState)
