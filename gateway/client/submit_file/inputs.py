"""The local files that a submit file sends. In an array their paths may have placeholders."""

import itertools
import os
from pathlib import Path

from gateway.client.input_files import InputFiles
from gateway.client.submit_file.placeholders import NotAnArray
from gateway.model.documents import NewArray
from jobmanagers.arrays import TASK, fill, placeholders, read_numbers
from jobmanagers.tasks import AT_TOP

_OWN_INPUTS = ".gridgate-tasks"
# What HTCondor's machines advertise.
_MACHINE_VALUES = {
    "opsys": ("LINUX", "WINDOWS", "macOS", "OSX", "FREEBSD"),
    "arch": ("X86_64", "INTEL", "aarch64", "arm64", "ppc64le", "PPC64"),
}


class Inputs:
    """The files to upload, and the `names` of the files and folders that each task gets, for `NewArray.inputs`.

    `walked` keeps the content of each input, so that the jobs of one file need not read it again.
    """

    def __init__(self, array: NewArray | None, walked: dict[tuple[str, str], dict[str, Path]]) -> None:
        self.files: dict[str, Path] = {}
        self.names: list[str] = []
        self.differ = False  # whether the tasks get different files
        self.requirements: list[str] = []  # for the machines that have a build
        self._array = array
        self._walked = walked
        self._sources: dict[str, str] = {}

    def add(self, path: str, name: str) -> str:
        """Add a file or folder that the job gets as `name`, and return its path among the uploads.

        For the name "", the job gets the folder's content.
        """
        if not self._array or not (cases := self._cases(self._array, path)):
            found = self._add(path, name)
            self.names += [name] if name else sorted({inner.partition("/")[0] for inner in found})
            return name
        sources = [os.path.normpath(fill(path, values)) for values in cases]
        uploaded = listed = name
        if not name or len({fill(name, values) for values in cases}) < len(set(sources)):
            if not name or "/" in name:
                raise NotAnArray(f"the jobs have different inputs of one name, from {path}")
            # The tasks have different files of one name, so each is uploaded into a folder of its own.
            own_folder = "/".join([_OWN_INPUTS, str(len(self.names)), *(f"{{{each}}}" for each in cases[0])])
            uploaded, listed = f"{own_folder}/{name}", f"{own_folder}{AT_TOP}{name}"
        for source, values in zip(sources, cases, strict=True):
            if self._sources.setdefault(fill(uploaded, values), source) != source:
                raise NotAnArray(f"the jobs have different inputs of one name, from {path}")
            self._add(source, fill(uploaded, values))
        self.differ = True
        self.names.append(listed)
        return uploaded

    def _add(self, path: str, name: str) -> dict[str, Path]:
        if (found := self._walked.get((path, name))) is None:
            sent = InputFiles(Path())
            sent.add(path, name)
            found = self._walked[path, name] = sent.files
        for inner in found.keys() & self.files.keys():
            if not found[inner].samefile(self.files[inner]):
                problem = f"{self.files[inner]} and {found[inner]} would both be the job's {inner}"
                raise NotAnArray(problem) if self._array else ValueError(problem)
        self.files |= found
        return found

    def _cases(self, array: NewArray, path: str) -> list[dict[str, str]]:
        """Return the values that the path's placeholders can have together, or nothing if it has none."""
        used = placeholders(path)
        columns = {name: values for name, values in array.variables.items() if name in used}
        if TASK in used:
            columns[TASK] = tuple(map(str, read_numbers(array.tasks)))
        tasks = [dict(zip(columns, row, strict=True)) for row in dict.fromkeys(zip(*columns.values(), strict=True))]
        if not (names := [name for name in _MACHINE_VALUES if name in used]):
            return tasks
        tasks = tasks or [{}]
        combinations = itertools.product(*(_MACHINE_VALUES[name] for name in names))
        machines = [dict(zip(names, row, strict=True)) for row in combinations]
        builds = [each for each in machines if all(os.path.exists(fill(path, each | task)) for task in tasks)]
        if not builds:
            raise ValueError(f"there is no build for any platform, such as {fill(path, machines[0] | tasks[0])}")
        tests = (" && ".join(f'TARGET.{name} == "{value}"' for name, value in each.items()) for each in builds)
        self.requirements.append(" || ".join(f"({test})" for test in tests))
        return [build | task for build in builds for task in tasks]
