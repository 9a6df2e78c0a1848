"""Render an array as one cluster, and let a task's placeholders take their values from its machine.

The description of one task is rendered with a mark in each placeholder's place. Each mark is then replaced by a macro:
`$(...)` for the task's own values, and `$$(...)` for its machine's. A value needs no escape (`can_be_value`).
"""

import glob
import re
import secrets
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from infoprovider.model.platforms import UNKNOWN
from infoprovider.support.values import replace
from jobmanagers.arrays import OF_MACHINE, TASK, Array, read_numbers
from jobmanagers.condor.expressions import string
from jobmanagers.description import JobDescription
from jobmanagers.tasks import filled, task_description, variable

ARRAY_ID = "GridgateArrayId"
CLUSTER_ATTRIBUTES = ("JobsPresent", "JobMaterializePaused", "JobMaterializePauseReason")
# Only the cluster's ad has this. While it is a constant, the negotiator can treat all the tasks alike.
MAY_START = "GridgateMayStart"
_TASK = "GridgateTask"
_PLATFORM = "GridgatePlatform"
_OF_MACHINE = {"platform": f"$$([MY.{_PLATFORM}])", "opsys": "$$([TARGET.OpSys])", "arch": "$$([TARGET.Arch])"}
_EMPTY = "GridgateEmpty"
_READ_FOR_EACH_TASK = ("MY.", "should_transfer_files ", "when_to_transfer_output ")
_MAX_IDLE = 1000  # tasks of one array that wait in the schedd's queue
_SECRET = secrets.token_hex(8)  # so that no request has a mark in it
_MARK = re.compile(rf"{_SECRET}(\w+?) ?{_SECRET}")


def mark(name: str) -> str:
    """Return the stand-in for a placeholder. That of a variable has a space, so that its word is quoted."""
    return f"{_SECRET}{name}{'' if name == TASK or name in OF_MACHINE else ' '}{_SECRET}"


def marked(job: JobDescription) -> JobDescription:
    """Return the job to render: for an array, any one of its tasks. A job that is no task has no marks."""
    if job.array:
        job = task_description(job, {name: mark(name) for name in _columns(job.array)}, came_with_array=True)
    return as_sent(filled(job, {name: mark(name) for name in OF_MACHINE})) if job.task else job


def as_sent(job: JobDescription) -> JobDescription:
    """Return the job as HTCondor starts it. A task whose inputs are transferred starts from its array's directory."""
    if job.task and job.task.array_directory and job.manager_copies_inputs:
        return replace(job, directory=job.task.array_directory)
    return job


def with_macros(text: str, platforms: Mapping[str, str]) -> str:
    """Replace the marks in a task's submit description. `platforms` has the requirements of each published name."""
    choices = "".join(f"({requirements}) is true ? {string(name)} : " for name, requirements in platforms.items())
    macros = _MARK.sub(lambda found: _OF_MACHINE.get(found[1]) or f"$({_macro(found[1])})", text)
    return f"MY.{_PLATFORM} = {choices}{string(UNKNOWN)}\n{macros}"


def as_cluster(text: str, array_id: str, array: Array, items: Path) -> str:
    """Turn the submit description of one task into that of all, which the schedd adds to its queue as there is room."""
    *lines, _queue = text.removesuffix("\n").split("\n")
    # For each task the schedd reads only the lines that use a column, and guesses the rest from the cluster's ad. It
    # cannot do that where an attribute overrides a command. So those lines use a column that is always empty.
    lines = [f"{line}$({_EMPTY})" if line.startswith(_READ_FOR_EACH_TASK) else line for line in lines]
    lines = [f"{line} && MY.{MAY_START}" if line.startswith("requirements ") else line for line in lines]
    lines += [f"MY.{ARRAY_ID} = {string(array_id)}", f"MY.{MAY_START} = true", f"MY.{_TASK} = $({_macro(TASK)})"]
    lines += [f"max_idle = {_MAX_IDLE}", *([f"max_materialize = {array.throttle}"] if array.throttle else [])]
    return "\n".join([*lines, f"queue {','.join(map(_macro, _columns(array)))},{_EMPTY} from {items}\n"])


def write_items(array: Array, path: Path) -> None:
    """Write a line with the values of each task that is to run. Blocks on the disk."""
    columns = _columns(array)
    with path.open("w", encoding="utf-8") as items:
        for number in read_numbers(array.expected):
            values = array.values(array.position(number) or 0)
            items.write("\x1f".join(values[name] for name in columns) + "\x1f\n")


def all_but(numbers: Iterable[int]) -> str:
    """Return the value of MAY_START that keeps these tasks from starting."""
    return f'!stringListMember(string({_TASK}), "{",".join(map(str, numbers))}")'


def is_idle(cluster: Mapping[str, Any]) -> bool:
    """Tell whether a cluster has no job in the queue, though nobody has put it on hold."""
    jobs, is_paused, reason = (cluster.get(name) for name in CLUSTER_ATTRIBUTES)
    return jobs == 0 and (not is_paused or str(reason).lower().startswith("failed to"))


def shell_words(words: Iterable[str]) -> str:
    """Quote words for a shell on the job's machine. There, each mark is the value of a variable."""

    def quoted(word: str) -> str:
        first, *rest = _MARK.split(word)
        pairs = zip(rest[::2], rest[1::2], strict=True)
        return shlex.quote(first) + "".join(f'"${variable(name)}"{shlex.quote(text)}' for name, text in pairs)

    return " ".join(map(quoted, words))


def marks_as_glob(path: str) -> str:
    return _MARK.sub("*", glob.escape(path))


def _macro(name: str) -> str:
    """Return the name of a column. In a `queue` statement, HTCondor misreads some names that have an underscore."""
    return f"Gridgate{name.encode().hex()}Value"


def _columns(array: Array) -> list[str]:
    return [TASK, *array.variables]
