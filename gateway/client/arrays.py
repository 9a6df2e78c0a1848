"""An array before it is submitted: its tasks, and the files that differ from one task to the next."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

import msgspec

from gateway.client.input_files import PLACEHOLDER, InputFiles
from gateway.client.patterns import fixed_folder
from gateway.model.documents import NewArray
from jobmanagers.arrays import PLATFORM, TASK, Array, fill, placeholders, read_numbers
from jobmanagers.faults import Cause, JobError


def new_array(text: str | None, each_of: Sequence[str] | None) -> NewArray | None:
    """Return the array with these tasks, such as `1-200` or `1-200%10`, or with a task on each of some platforms.

    Returns None if neither is given. Raises `JobError`.
    """
    if each_of is not None:
        if text is not None or not each_of:
            raise JobError(Cause.BAD_VALUE, "a task on each platform needs the platforms, and no tasks' numbers")
        return on_each_platform(NewArray("1"), each_of)
    if text is None:
        return None
    tasks, has_throttle, throttle = text.partition("%")
    read_numbers(tasks)
    if has_throttle and not re.fullmatch(r"[1-9][0-9]{0,8}", throttle.strip()):
        raise JobError(Cause.BAD_VALUE, f"after % comes how many tasks may run at once, not {throttle[:40]!r}", "array")
    return NewArray(tasks.strip(), int(throttle) if has_throttle else None)


def on_each_platform(array: NewArray, platforms: Sequence[str]) -> NewArray:
    return msgspec.structs.replace(array, tasks=f"1-{len(platforms)}", variables={PLATFORM: tuple(platforms)})


def has_placeholder(text: str) -> bool:
    return bool(placeholders(text) & {TASK, PLATFORM})


class TaskFiles:
    """Adds an array's inputs to `sent`. A path with a placeholder stands for a file of each task, or of each platform.

    `platforms` keeps only those that have all their files.
    """

    def __init__(self, sent: InputFiles, array: NewArray, platforms: Sequence[str], scripts: Sequence[str]) -> None:
        self._sent = sent
        self._array = array
        self.platforms = list(platforms)
        self._inputs = dict.fromkeys([*sent.files, *scripts] if array.inputs is None else array.inputs)
        self._tasks_differ = array.inputs is not None

    @property
    def array(self) -> NewArray:
        """The array, with the inputs that each task gets."""
        array = msgspec.structs.replace(self._array, inputs=tuple(self._inputs) if self._tasks_differ else None)
        if self.platforms and len(self.platforms) < len(array.variables.get(PLATFORM, ())):
            return on_each_platform(array, self.platforms)
        return array

    def add(self, path: str) -> str:
        """Add a file or folder, and return its name in a task's directory."""
        if not self._names_in(path):
            known = len(self._sent.files)
            name = self._sent.add(path)
            self._inputs |= dict.fromkeys(list(self._sent.files)[known:])
            return name
        if PLATFORM in placeholders(path):
            self._keep_platforms_with(path)
        name = self._name(path)
        for values in self._values(path):
            self._sent.add(self._local(fill(path, values)), fill(name, values))
        self._inputs[name] = None
        self._tasks_differ = True
        return name

    def add_folder_of(self, output: str) -> None:
        """Make each task start with the folder that an output goes into, as far as it is the same for all."""
        parts = takewhile(lambda part: not self._names_in(part), fixed_folder(output).split("/"))
        if (folder := "/".join(parts)) and not any(name.startswith(f"{folder}/") for name in self._inputs):
            self._sent.add_empty(f"{folder}/{PLACEHOLDER}")
            self._inputs[f"{folder}/{PLACEHOLDER}"] = None

    def _names_in(self, path: str) -> set[str]:
        return placeholders(path) & {TASK, PLATFORM, *self._array.variables}

    def _name(self, path: str) -> str:
        """Name a path as any other input, but keep the folders with placeholders, which tell the files apart."""
        name = self._sent.name_of(path)
        parts = PurePosixPath(os.path.normpath(path)).parts
        first = next((number for number, part in enumerate(parts) if self._names_in(part)), len(parts))
        return max(name, "/".join(parts[first:]), key=len)

    def _keep_platforms_with(self, path: str) -> None:
        values = self._numbered().values(0)
        offered = self.platforms
        if not offered:
            message = f"{path} needs the platforms' names: give `Needs(platforms=client.platforms())`"
            raise JobError(Cause.MISSING_ATTRIBUTE, message, "platform")
        paths = {name: self._local(fill(path, values | {PLATFORM: name})) for name in offered}
        self.platforms = [name for name in offered if os.path.exists(self._sent.folder / paths[name])]
        if not self.platforms:
            raise JobError(Cause.UNUSABLE_FILE, f"there is no {path} for any of the platforms {', '.join(offered)}")

    def _local(self, path: str) -> str:
        """Return the path, or the same with the `.exe` that a compiler for Windows adds if only that exists."""
        folder = self._sent.folder
        return f"{path}.exe" if not os.path.exists(folder / path) and os.path.exists(folder / f"{path}.exe") else path

    def _values(self, path: str) -> Iterator[dict[str, str]]:
        """Yield each set of values that the placeholders in the path can have."""
        names, array = self._names_in(path), self._numbered()
        by_task = bool(names - {PLATFORM}) or PLATFORM in array.variables
        for position in range(len(array.numbers) if by_task else 1):
            values = array.values(position)
            if PLATFORM in names and PLATFORM not in values:
                yield from (values | {PLATFORM: name} for name in self.platforms)
            else:
                yield values

    def _numbered(self) -> Array:
        array = self.array
        return Array(array.tasks, array.variables)
