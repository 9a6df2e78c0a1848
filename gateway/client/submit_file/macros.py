"""Expanding a submit file's macros, once for all the jobs of a `queue` statement.

What differs between the jobs is left as a mark, which refers to a column with a value for each job.
"""

import os
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gateway.client.submit_file import functions
from gateway.client.submit_file.expressions import as_text, evaluate
from gateway.client.submit_file.sources import Command
from jobmanagers.condor.options.commands import mebibytes
from jobmanagers.faults import Cause

Column = Sequence[str] | Sequence[int]

MARK = re.compile("\0([0-9]+)\0")
"""Stands for a column, by its number. No file can have this text."""
NODE = "#pArAlLeLnOdE#"
"""The value of $(Node) in the parallel universe. HTCondor replaces it with each node's number."""

MAX_CHARACTERS = 1 << 20  # of one value
_MAX_USES = 10_000  # in one value
_MAX_COLUMN_CHARACTERS = 64 << 20
# Replacing a macro costs the length of its text, and a fixed amount. This bounds the time that a file can take.
_STEP_COST, _FILE_BUDGET, _JOB_BUDGET = 1000, 50_000_000, 100_000

# HTCondor leaves alone whatever does not fit these forms, such as the $(date +%s) of a shell.
_MACRO = r"(?P<env>ENV)?\((?P<name>[\w./]*+)(?::(?P<default>(?:[\w./$ ,\\:]|\([^)]{0,999}+\)){0,999}+))?\)"
_CALL = rf"(?P<function>{functions.NAMES})\((?P<body>[^)]{{0,9999}}+)\)"
_USE = re.compile(rf"(?<!\$)\$(?!\((?i:dollar)\))(?:{_MACRO}|{_CALL})", re.ASCII)
_DOLLAR = re.compile(r"(?<!\$)\$\(dollar\)", re.IGNORECASE)
_ODD_DEFAULT = re.compile(r"(?<!\$)\$(?:ENV)?\(\w+:[^)]{0,99}\)")
_MARK_IN_A_MACRO = re.compile(r"(?<!\$)\$\w*+(?:\([^)\0]{0,999}+)?\0")
_AT_MATCH = re.compile(r"\$\$\((?:\[([^$]{0,999}?)\]|((?i:cpus|gpus|memory)))\)")
_OTHER_NAMES = {"procid": "process", "itemindex": "row"}


class _Varies(Exception):
    """The text must be expanded for each job."""


class Macros:
    """The macros that a file has defined so far, which are also its commands. `used` has those that were expanded."""

    def __init__(self, folder: Path, cluster: int, file_name: str, warn: Callable[[str], None]) -> None:
        self.defined: dict[str, Command] = {}  # by name in lower case; MY.Name is +name
        self.used: set[str] = set()
        self.columns: list[Column] = []
        self._automatic = _automatic(cluster, file_name)
        self._folder = folder
        self._warn = warn
        self._functions = functions.Functions(self._expanded, self._initial_folder, cluster)
        self._budget = _FILE_BUDGET
        self._column_characters = 0
        self._variables: dict[str, Column] = {}
        self._count = 1
        self._marks: dict[str, str] = {}  # for each use of a macro that differs between the jobs
        self._is_random = False  # so a second use may give other values
        self._job: int | None = None  # the one whose values are wanted, as an index into the columns
        self._command = Command("", "", "")  # the one that is being expanded

    def assign(self, command: Command) -> str:
        """Define a macro, and return its key. Where its value uses its own name, that means its earlier value."""
        key = key_of(command.name)

        def earlier(use: re.Match[str]) -> str:
            is_file_name = (use["function"] or "").startswith("F")
            if use["env"] or key_of(use["body"] if is_file_name else use["name"] or "") != key:
                return use[0]
            value = self._replacement(use) if is_file_name else self.lookup(key) or use["default"] or ""
            self._spend(value)
            return value

        value = self._reporting(command, lambda: _USE.sub(earlier, command.value))
        self._budget -= len(value)
        if len(value) > MAX_CHARACTERS or self._budget < 0:
            raise command.error(f"it grows to more than {MAX_CHARACTERS} characters, or too often", Cause.LIMIT)
        self.defined[key] = replace(command, value=value)
        return key

    def lookup(self, name: str) -> str | None:
        """Return a macro's value as it was written, or None if it is not defined."""
        key = key_of(name)
        self.used.add(key)
        if key in self._variables:
            if self._job is None:
                raise _Varies
            return str(self._variables[key][self._job])
        return self.defined[key].value if key in self.defined else self._automatic.get(key)

    def expand(self, command: Command) -> str:
        """Return the value of a statement that is not about one job, such as `if`. Raises `JobError`."""
        return self._reporting(command, lambda: self._finished(command.value))

    def for_jobs(
        self, commands: Mapping[str, Command], numbers: Mapping[str, Column], variables: Mapping[str, Column]
    ) -> dict[str, Command]:
        """Expand the commands for the jobs of one `queue` statement, and set `columns`. The first is $(Process)."""
        self._count, self.columns = len(numbers["process"]), [numbers["process"]]
        numbers = {**numbers, **{other: numbers[name] for other, name in _OTHER_NAMES.items()}}
        self._variables = {name: numbers[name] for name in numbers if name not in self.defined} | dict(variables)
        self._job = 0 if self._count == 1 else None
        self._marks = {}
        self._budget += _JOB_BUDGET
        is_parallel = "universe" in self.defined and self.defined["universe"].value.lower() == "parallel"
        self._automatic["node"] = NODE if is_parallel else ""
        expanded = {key: replace(command, value=self._with_marks(command)) for key, command in commands.items()}
        self._variables = {}
        return expanded

    def _with_marks(self, command: Command) -> str:
        def expand() -> str:
            try:
                text = self._substitute(command.value, self._replacement_or_mark)
                if _MARK_IN_A_MACRO.search(text):
                    raise _Varies
            except _Varies:
                text = self._mark(self._for_each_job(lambda: self._finished(command.value)))
            if odd := _ODD_DEFAULT.search(text):
                self._warn(command.says(f"{odd[0]} stays as it is, since a default may have only letters and digits"))
            text = _DOLLAR.sub("$", text)
            # HTCondor itself can fill in an attribute's value.
            return text if key_of(command.name).startswith("+") else _AT_MATCH.sub(self._match_time_mark, text)

        return self._reporting(command, expand)

    def _reporting(self, command: Command, work: Callable[[], str]) -> str:
        self._command = command
        if command.value.count("$") > _MAX_USES:
            raise command.error(f"a value may use at most {_MAX_USES} macros", Cause.LIMIT)
        try:
            return work()
        except RecursionError:
            raise command.error("a macro is defined by itself", Cause.SUBSTITUTION) from None
        except ValueError as error:
            raise command.error(error, Cause.SUBSTITUTION) from None

    def _substitute(self, text: str, replacement: Callable[[re.Match[str]], str]) -> str:
        """Replace the first macro until none is left. So what one macro gives may be part of another's name."""
        done = []
        while use := _USE.search(text):
            self._spend(text)
            start = text.index("$")
            done.append(text[:start])
            text = text[start : use.start()] + replacement(use) + text[use.end() :]
        text = "".join(done) + text
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"its macros come to more than {MAX_CHARACTERS} characters")
        return text

    def _spend(self, text: str) -> None:
        self._budget -= _STEP_COST + len(text)
        if self._budget < 0:
            raise ValueError("a macro is defined by itself, or the macros come to too much text")

    def _replacement(self, use: re.Match[str]) -> str:
        if function := use["function"]:
            if function.startswith("RANDOM") and self._variables:
                self._is_random = True
                if self._job is None:
                    raise _Varies
            return self._functions.call(function, use["body"])
        name, default = use["name"], use["default"]
        value = os.environ.get(name, default) if use["env"] else self.lookup(name)
        if value is None and use["env"]:
            self._warn(self._command.says(f"{name} is not set here, so $ENV({name}) is the word UNDEFINED"))
            return "UNDEFINED"
        if value is None and default is None and self._command.name not in ("if", "elif"):
            self._warn(self._command.says(f"$({name}) is not defined, so it is empty"))
        value = value or ("" if use["env"] else default or "")
        self._spend(value)
        return value

    def _replacement_or_mark(self, use: re.Match[str]) -> str:
        if "\0" in use[0]:
            raise _Varies
        if use[0] in self._marks and not self._is_random:
            return self._marks[use[0]]
        try:
            return self._replacement(use)
        except _Varies:
            is_plain = use["name"] is not None and use["default"] is None
        if is_plain:
            column = self._variables[key_of(use["name"])]
        else:
            column = self._for_each_job(lambda: self._replacement(use))
        if not isinstance(column, range) and "$" in "".join(map(str, column)):
            raise _Varies  # The values have macros of their own.
        self._marks[use[0]] = self._mark(column)
        return self._marks[use[0]]

    def _match_time_mark(self, use: re.Match[str]) -> str:
        """Evaluate $$([...]) here, if it needs only the job's own attributes and the size that it asks for."""

        def attribute(name: str) -> object:
            if name == "procid":
                return self.columns[0][self._job or 0]
            if size := re.fullmatch(r"(?:target\.|request)?(cpus|gpus|memory)", name):
                value = self._expanded(f"request_{size[1]}") or {"cpus": "1", "gpus": "0"}[size[1]]
                return mebibytes(value) or evaluate(value)
            if not (value := self._expanded(name if name == "clusterid" else f"+{name}") or ""):
                raise KeyError(name)
            return evaluate(value)

        def value() -> str:
            return as_text(evaluate(fill(use[1] or use[2] or "", self.columns, self._job or 0), attribute))

        try:
            return self._mark(self._for_each_job(value))
        except (KeyError, ValueError):
            return use[0]

    def _for_each_job(self, value: Callable[[], str]) -> list[str]:
        column, before = [], self._job
        try:
            for job in range(self._count):
                self._job = job
                self._budget = min(self._budget + _JOB_BUDGET, _FILE_BUDGET)
                column.append(value())
                self._column_characters += len(column[-1])
                if self._column_characters > _MAX_COLUMN_CHARACTERS:
                    raise ValueError(f"the jobs' own values come to more than {_MAX_COLUMN_CHARACTERS} characters")
        finally:
            self._job = before
        return column

    def _mark(self, column: Column) -> str:
        """Return the mark for a column, or its value if all jobs have the same."""
        if all(value == column[0] for value in column):
            return str(column[0])
        if column not in self.columns:
            self.columns.append(column)
        return f"\0{self.columns.index(column)}\0"

    def _finished(self, text: str) -> str:
        return _DOLLAR.sub("$", self._substitute(text, self._replacement))

    def _expanded(self, name: str) -> str | None:
        value = self.lookup(name)
        if value is None:
            return None
        self._spend(value)
        return self._substitute(value, self._replacement) if "$" in value else value

    def _initial_folder(self) -> str:
        named = None if key_of(self._command.name) == "initialdir" else self._expanded("initialdir")
        return os.path.join(self._folder.absolute(), named or "")


def key_of(name: str) -> str:
    """Return the standard spelling of a macro's name."""
    key = name.lower()
    return f"+{key[3:]}" if key.startswith("my.") else key


def fill(text: str, columns: Sequence[Column], job: int) -> str:
    """Replace each mark with one job's value."""
    return MARK.sub(lambda mark: str(columns[int(mark[1])][job]), text)


def _automatic(cluster: int, file_name: str) -> dict[str, str]:
    """Return the macros that condor_submit defines itself."""
    return {
        **dict.fromkeys(("cluster", "clusterid", "joblistid"), str(cluster)),
        **dict.fromkeys(("process", "step", "row", "taskid", *_OTHER_NAMES), "0"),
        **{name: time.strftime(form) for name, form in (("year", "%Y"), ("month", "%m"), ("day", "%d"))},
        "jobid": "$(ClusterId).$(ProcId)",
        "submit_time": str(int(time.time())),
        "submit_file": file_name,
        "request_cpus": "$(RequestCpus:)",
        "request_memory": "$(RequestMemory:)",
        "opsys": "macOS" if sys.platform == "darwin" else platform.system().upper(),
        "arch": platform.machine().replace("x86_64", "X86_64"),
        "islinux": str(int(sys.platform == "linux")),
        "iswindows": "0",
    }
