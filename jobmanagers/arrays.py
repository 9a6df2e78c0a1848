"""Arrays: one description for many numbered tasks, and the placeholders, such as {task}, in which the tasks differ."""

import array
import glob
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, pairwise

from jobmanagers.faults import Cause, JobError

MAX_TASKS = 500_000
TASK, PLATFORM = "task", "platform"
OF_MACHINE = (PLATFORM, "opsys", "arch")
"""The placeholders whose values come from the machine that runs a task. The last two are as HTCondor spells them."""

_PLACEHOLDER = re.compile(r"\{([a-z][a-z0-9_]*)}")
_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9})(?:\s*:\s*([0-9]{1,9}))?)?")
_NOT_IN_A_VALUE = re.compile(r"""['"\\$,;{}]|^[\s#)]|\s$|^$""")


@dataclass(frozen=True)
class Array:
    """The tasks of an array."""

    tasks: str  # their numbers, as `read_numbers` takes them
    variables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a value for each task, by rising number
    throttle: int | None = None  # how many tasks may run at once
    # For a job manager that has the whole array: the tasks that it has yet to report on, and those that must not run.
    expected: str = ""
    cancelled: str = ""

    @property
    def numbers(self) -> Sequence[int]:
        return read_numbers(self.tasks)

    def position(self, number: int) -> int | None:
        """Return how many tasks come before this one, or None if there is no such task."""
        numbers = self.numbers
        position = bisect_left(numbers, number)
        return position if position < len(numbers) and numbers[position] == number else None

    def values(self, position: int) -> dict[str, str]:
        """Return the values of one task's placeholders."""
        return {name: values[position] for name, values in self.variables.items()} | {TASK: str(self.numbers[position])}


@lru_cache(maxsize=64)
def read_numbers(text: str) -> Sequence[int]:
    """Return the numbers in a text such as `1-200`, `0-90:10` or `3,5,10-12`, in rising order. Raises `JobError`."""
    ranges = [_read_range(part.strip()) for part in text.split(",")]
    if (count := sum(map(len, ranges))) > MAX_TASKS:
        raise JobError(Cause.LIMIT, f"the array has {count} tasks, and the limit is {MAX_TASKS}", "array")
    if len(ranges) == 1:
        return ranges[0]
    numbers = array.array("i", sorted(chain(*ranges)))
    for number, following in pairwise(numbers):
        if number == following:
            raise JobError(Cause.BAD_VALUE, f"the array names the task {number} twice", "array")
    return numbers


def _read_range(text: str) -> range:
    if found := _RANGE.fullmatch(text):
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if first <= last and step > 0:
            return range(first, last + 1, step)
    message = f"{text[:40]!r} is not a task's number, or a rising range such as 1-200 or 0-90:10"
    raise JobError(Cause.BAD_VALUE, message, "array")


def write_numbers(numbers: Iterable[int]) -> str:
    """Write rising numbers as `read_numbers` takes them: 1, 2, 3 and 7 are `1-3,7`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def task_id(array_id: str, number: int | str) -> str:
    return f"{array_id}.{number}"


def array_id_of(job_id: str) -> str:
    """Return the id of a task's array. Any other id is returned as it is."""
    return job_id.partition(".")[0]


def split_task_id(job_id: str) -> tuple[str, int] | None:
    """Return the array's id and the task's number, or None if this is not a task's id."""
    array_id, _, number = job_id.partition(".")
    return (array_id, int(number)) if re.fullmatch(r"0|[1-9][0-9]{0,8}", number) else None


def placeholders(text: str) -> set[str]:
    """Return the names that stand in braces in the text."""
    return set(_PLACEHOLDER.findall(text))


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace each placeholder that has a value. Any other text in braces stays."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text) if "{" in text else text


def as_glob(path: str) -> str:
    """Return the pattern that matches the path, with any text in place of each placeholder."""
    return _PLACEHOLDER.sub("*", glob.escape(path))


def can_be_value(text: str) -> bool:
    """Tell whether a variable may have this value. It must need no escape, wherever a batch system puts it."""
    return text.isprintable() and not _NOT_IN_A_VALUE.search(text)
