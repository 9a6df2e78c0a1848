"""Reporting an array's tasks to the user: how far they have got, and which failed and why."""

import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from gateway.cli.hints import about
from gateway.cli.terminal import STATUS_LINE, bar, note
from gateway.client import Cause, Client, JobError, JobRecord, State, Tasks, TaskState
from gateway.client.layout import SHORT_ID_LENGTH
from gateway.client.tasks import ENDED_TASKS, count
from infoprovider.support.quoting import printable
from jobmanagers.arrays import task_id, write_numbers

_ORDER = (*ENDED_TASKS, TaskState.RUNNING, TaskState.HELD, TaskState.WAITING)
_NUMBER = re.compile("([0-9]+)")
_LINE_SECONDS = 30  # between two reports of progress, where there is no terminal
_MAX_EXAMINED = 10_000  # failed tasks whose records are read
_MAX_REASONS = 8
_MAX_REASON_LENGTH = 1000
_MAX_PLATFORMS = 3  # that are named for one reason
_MAX_RANGES = 12  # of the tasks' numbers, in one line
_QUOTED_BYTES = 4096  # of a task's stderr, to find its last line in


def short_id(job_id: str) -> str:
    whole, dot, task = job_id.partition(".")
    return whole[:SHORT_ID_LENGTH] + dot + task


def counts(array: JobRecord) -> str:
    """Return how many tasks are in each state, such as `3 succeeded, 1 running`."""
    return ", ".join(f"{number} {state}" for state in _ORDER if (number := count(array, state)))


def can_be_rerun(job: JobRecord) -> bool:
    """Return whether this is an array that has ended with failed tasks."""
    return job.state is State.FAILED and count(job, TaskState.FAILED) > 0


class TaskProgress:
    """Shows how far an array has got: as a bar on a terminal, and otherwise as a line now and then."""

    def __init__(self) -> None:
        self._next_line = time.monotonic() + _LINE_SECONDS
        self._last_line = ""

    def show(self, array: JobRecord) -> None:
        ended, total = count(array, *ENDED_TASKS), count(array)
        text = f"{ended}/{total} tasks: {counts(array)}"
        if sys.stderr.isatty():
            STATUS_LINE.show(f"{bar(ended, total)} {text}")
        elif time.monotonic() >= self._next_line and text != self._last_line:
            note(f"job {short_id(array.id)}: {text}")
            self._next_line, self._last_line = time.monotonic() + _LINE_SECONDS, text


@dataclass
class _Reason:
    """The tasks that failed for one reason."""

    first: JobRecord
    text: str
    numbers: list[int] = field(default_factory=list)
    platforms: set[str | None] = field(default_factory=set)

    def add(self, task: JobRecord, text: str) -> None:
        """Add a task. The second shows which numbers in the text are the tasks' own."""
        if len(self.numbers) == 1:
            own = (str(self.first.task), str(task.task))
            pieces = zip(_NUMBER.split(self.text), _NUMBER.split(text), strict=False)
            self.text = "".join("{task}" if pair == own else pair[0] for pair in pieces)
        self.numbers.append(task.task or 0)
        self.platforms.add(task.platform)


def explain_tasks(client: Client, tasks: Tasks) -> list[str]:
    """Return lines that name the tasks which did not succeed, or are held, grouped by their reasons."""
    reasons: dict[str, _Reason] = {}
    for task in client.task_records(tasks.job.id, islice(tasks.numbers(TaskState.FAILED), _MAX_EXAMINED)):
        text, key = _why_failed(client, tasks.job, task)
        reasons.setdefault(key, _Reason(task, text)).add(task, text)
    commonest = sorted(reasons.values(), key=lambda reason: -len(reason.numbers))[:_MAX_REASONS]
    lines = []
    for reason in commonest:
        platforms = sorted(filter(None, reason.platforms))
        where = f" on {', '.join(platforms)}" if 0 < len(platforms) <= _MAX_PLATFORMS else ""
        lines.append(f"{_named(reason.numbers)} failed{where}: {reason.text}")
        if said := _last_error_line(client, reason.first):
            lines.append(f"    task {reason.first.task} said: {said}")
    if rest := count(tasks.job, TaskState.FAILED) - sum(len(reason.numbers) for reason in commonest):
        lines.append(f"{rest} more failed; `gridgate jobs --state failed {short_id(tasks.job.id)}` lists them")
    if held := list(tasks.numbers(TaskState.HELD)):
        first = client.status(task_id(tasks.job.id, held[0]))
        lines.append(f"{_named(held)} held: {about(client, first, first.why)}")
    if cancelled := list(tasks.numbers(TaskState.CANCELLED)):
        lines.append(f"{_named(cancelled)} cancelled")
    return [printable(line) for line in lines]


def _why_failed(client: Client, array: JobRecord, task: JobRecord) -> tuple[str, str]:
    """Return why a task failed, and a key that tasks share if their reasons differ at most in some numbers."""
    # An output that is missing after a bad exit is only its consequence.
    if task.exit_code and (task.failure is None or task.failure.cause is Cause.UNUSABLE_FILE):
        return f"exit code {task.exit_code}", str(task.exit_code)
    message = about(client, array, task.failure.message if task.failure else task.state)[:_MAX_REASON_LENGTH]
    return message, _NUMBER.sub("0", message)


def _named(numbers: Iterable[int]) -> str:
    """Return `task 3`, or `4 tasks (3,7-9)`."""
    numbers = list(numbers)
    if len(numbers) == 1:
        return f"task {numbers[0]}"
    ranges = write_numbers(numbers).split(",")
    more = ",..." if len(ranges) > _MAX_RANGES else ""
    return f"{len(numbers)} tasks ({','.join(ranges[:_MAX_RANGES])}{more})"


def _last_error_line(client: Client, task: JobRecord) -> str:
    with suppress(JobError):
        for file in client.listing(task.id, task.stderr).files if task.stderr else []:
            ending = b"".join(client.output(task.id, "stderr", offset=max(file.size - _QUOTED_BYTES, 0)))
            return ending.decode(errors="replace").strip().rpartition("\n")[2][:200]
    return ""
