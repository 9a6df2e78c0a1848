"""The tasks of an array that has been submitted."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from heapq import merge

import msgspec

from gateway.client.batches import in_batches
from gateway.client.small_files import in_hand
from gateway.model.documents import FileList, JobRecord, TaskState
from jobmanagers.arrays import read_numbers, task_id

ENDED_TASKS = (TaskState.SUCCEEDED, TaskState.FAILED, TaskState.CANCELLED)
_TASKS_PER_CALL = 200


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


def task_ids(array_id: str, numbers: Iterable[int]) -> Iterator[list[str]]:
    """Yield the tasks' ids, as many at a time as suit one call."""
    return in_batches((task_id(array_id, number) for number in numbers), _TASKS_PER_CALL)


def with_contents(listing: FileList, contents: Mapping[str, bytes]) -> FileList:
    """Return the listing with each file whose content has come as a `FileInHand`."""
    files = [in_hand(file, contents.get(file.path, b"")) for file in listing.files]
    return msgspec.structs.replace(listing, files=files)
