"""Running the statements of an HTCondor submit file, to get the commands of its jobs. This needs no HTCondor."""

import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.client.submit_file import vocabulary
from gateway.client.submit_file.expressions import number
from gateway.client.submit_file.items import read_items
from gateway.client.submit_file.macros import Column, Macros, fill
from gateway.client.submit_file.sources import Command, read_source, split_lines, statements
from jobmanagers.faults import Cause, JobError, using_file

VERSION = (25, 14, 0)
"""The release of HTCondor whose language this is, for `if version`."""
MAX_REQUESTS = 10_000
"""How many requests a file may make. An array is one."""

_MAX_DEPTH, _MAX_INCLUDES, _MAX_STATEMENTS, _MAX_COMMANDS = 20, 1000, 100_000, 500_000
_CONDITIONAL = re.compile(r":?(if|elif|else|endif)(?:\s+(.*))?", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([+-]?[\w./$()]+)(?:\s*(=)|\s+(@|\+(?:[,;|&*]{1,2})?)=)\s*(.*)", re.ASCII)
_QUEUE = re.compile(r"(?:queue|iterate)(?:\s+(.*)|(\d+))?", re.IGNORECASE)
_DIRECTIVE = re.compile(r"@?(include|use|error|warning)\b([^:=]*):\s*(.*)", re.IGNORECASE)
_INCLUDE = re.compile(r"(ifexists?)?\s*(?:(command|output)(?:\s+into\s+(\S+))?)?", re.IGNORECASE)
_VERSION_TEST = re.compile(r"version\s*([<>]=?|[=!]?=)\s*v?(\d{1,9}(?:\.\d{1,9}){1,2})", re.IGNORECASE)
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n", ""), False)

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Jobs:
    """The jobs of one `queue` statement. Where they differ, a command's value has a mark for one of the columns."""

    queue: Command
    numbers: Sequence[int]  # their $(Process)
    commands: dict[str, Command]  # by their standard names
    columns: Sequence[Column]

    def each(self) -> Iterator[tuple[int, dict[str, Command]]]:
        """Yield the number and the commands of each job."""
        varying = {key: command for key, command in self.commands.items() if "\0" in command.value}
        for index, process in enumerate(self.numbers):
            own = {
                key: Command(command.name, fill(command.value, self.columns, index), command.place)
                for key, command in varying.items()
            }
            yield process, self.commands | own


@dataclass
class _Branch:
    """An `if` whose `endif` has not come yet."""

    place: str
    is_active: bool = False
    is_decided: bool = False  # no later branch of it can be active
    has_else: bool = False


def truth(text: str) -> bool:
    """Read a word such as `yes`, or an expression. Raises ValueError."""
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    try:
        return bool(number(text))
    except ValueError:
        raise ValueError(f"expected true or false, not {text[:60]!r}") from None


def queued_jobs(text: str, folder: Path, cluster: int, name: str, warn: Callable[[str], None]) -> list[Jobs]:
    """Return the jobs of each `queue` statement of the file that has this name. Raises `JobError`."""
    reader = _Reader(folder, Macros(folder, cluster, name, warn), warn)
    reader.read(text, "", depth=0)
    if not reader.queued:
        raise JobError(Cause.MISSING_ATTRIBUTE, reader.why_no_jobs)
    reader.warn_of_unused()
    return reader.queued


class _Reader:
    """Runs statements, and collects the jobs in `queued`."""

    def __init__(self, folder: Path, macros: Macros, warn: Callable[[str], None]) -> None:
        self.queued: list[Jobs] = []
        self.why_no_jobs = "it queues no job; end it with a line `queue`"
        self._folder = folder
        self._macros = macros
        self._warn = warn
        self._commands: dict[str, None] = {}  # the macros that are commands, in the order of the file
        self._includes = self._statements = self._expanded = 0

    def read(self, text: str, of_file: str, depth: int) -> None:
        """Run the statements of one file."""
        try:
            lines = statements(split_lines(text))
        except ValueError as error:
            raise JobError(Cause.SYNTAX, f"{error}{of_file and f' (it is a line{of_file})'}") from None
        branches: list[_Branch] = []
        for line_number, line in lines:
            place = f"line {line_number}{of_file}"
            self._statements += 1
            if self._statements > _MAX_STATEMENTS:
                raise JobError(Cause.LIMIT, f"{place}: a file may have at most {_MAX_STATEMENTS} statements")
            if conditional := _CONDITIONAL.fullmatch(line):
                self._branch(Command(conditional[1].lower(), conditional[2] or "", place), branches)
            elif not branches or branches[-1].is_active:
                self._run(line, place, lines, depth)
        if branches:
            raise JobError(Cause.SYNTAX, f"{branches[-1].place}: this `if` has no `endif`")

    def warn_of_unused(self) -> None:
        """Name the lines that nothing has used, as condor_submit does, since they may be typing mistakes."""
        unused = [
            command
            for key, command in self._macros.defined.items()
            if key not in self._macros.used and "." not in key and key not in self._commands
        ]
        for command in unused[:20]:
            self._warn(command.says(f"this is not a command, and nothing uses it{vocabulary.suggestion(command.name)}"))

    def _run(self, line: str, place: str, lines: Lines, depth: int) -> None:
        assignment = _ASSIGNMENT.fullmatch(line)
        if assignment and assignment[1].lower() != "queue":
            self._assign(Command(assignment[1], assignment[4], place), assignment[2] or assignment[3], lines)
        elif not assignment and (queue := _QUEUE.fullmatch(line)):
            self._queue(Command("queue", queue[1] or queue[2] or "", place), lines)
        elif directive := _DIRECTIVE.fullmatch(line):
            statement = Command(directive[1].lower(), directive[3], place)
            self._obey(replace(statement, value=self._macros.expand(statement)), directive[2].strip(), depth)
        else:
            raise JobError(Cause.SYNTAX, f"{place}: expected `command = value` or `queue`, not {line[:60]!r}")

    def _assign(self, command: Command, symbol: str, lines: Lines) -> None:
        name, value = command.name, command.value
        if "$" in name:
            name = self._macros.expand(replace(command, value=name))
        if not re.fullmatch(r"[+-]?[\w./]+", name):
            raise command.error("this is not a valid name", Cause.SYNTAX)
        if name.startswith("-"):
            name, value = f"+{name[1:]}", ""
        if symbol == "@":
            value = _lines_until(f"@{value}", command, lines)
        elif symbol != "=" and (earlier := self._macros.lookup(name)):
            separator = f" {symbol[1:]} " if len(symbol) == 3 else symbol[1:] or " "
            value = earlier + separator + value
        key = self._macros.assign(Command(name, value, command.place))
        if vocabulary.standard_name(key):
            self._commands[key] = None

    def _branch(self, statement: Command, branches: list[_Branch]) -> None:
        if statement.name == "if":
            branches.append(_Branch(statement.place, is_decided=bool(branches) and not branches[-1].is_active))
        elif not branches or (branches[-1].has_else and statement.name != "endif"):
            raise statement.error("it follows no `if` or `elif`", Cause.SYNTAX)
        if statement.name == "endif":
            branches.pop()
            return
        branch = branches[-1]
        branch.has_else = statement.name == "else"
        branch.is_active = not branch.is_decided and (branch.has_else or self._holds(statement))
        branch.is_decided |= branch.is_active

    def _holds(self, condition: Command) -> bool:
        text = self._macros.expand(condition).strip()
        simple = text.removeprefix("!").strip()
        if defined := re.fullmatch(r"defined(?:\s+(\S*))?", simple, re.IGNORECASE):
            name = defined[1] or ""
            is_literal = name.lower() in ("true", "false", "yes", "no", "t", "f") or re.fullmatch(r"-?[\d.]+", name)
            holds = bool(self._macros.lookup(name) or is_literal)
        elif version := _VERSION_TEST.fullmatch(simple):
            wanted = tuple(map(int, version[2].split(".")))
            holds = _TESTS.get(version[1], operator.eq)(VERSION[: len(wanted)], wanted)
        elif simple.lower() in _TRUTHS:
            holds = truth(simple)
        else:
            try:
                return truth(text)
            except ValueError as error:
                raise condition.error(f"{error}; text to compare needs double quotes") from None
        return holds != text.startswith("!")

    def _obey(self, directive: Command, options: str, depth: int) -> None:
        if directive.name == "include":
            self._include(directive, options, depth)
        elif directive.name == "warning":
            self._warn(f"{directive.place}: {directive.value}")
        elif directive.name == "error":
            raise directive.error(directive.value)
        elif options.lower() != "strict":
            problem = "a template is in the configuration of an HTCondor access point; copy its lines into the file"
            raise directive.error(problem, Cause.UNSUPPORTED)

    def _include(self, include: Command, options: str, depth: int) -> None:
        self._includes += 1
        if depth >= _MAX_DEPTH or self._includes > _MAX_INCLUDES:
            raise include.error("a file includes itself, or there are too many includes", Cause.LIMIT)
        if not (found := _INCLUDE.fullmatch(options)):
            raise include.error(f"expected `ifexist` or `command`, not {options[:60]!r}", Cause.SYNTAX)
        is_optional, is_command, kept_in = found.groups()
        source = include.value.strip()
        if is_command:
            source = source.removesuffix("|") + "|"
        copy = self._folder / self._macros.expand(replace(include, value=kept_in)) if kept_in else None
        if copy and os.path.exists(copy):
            source, copy = str(copy.absolute()), None
        try:
            text = read_source(include, source, self._folder)
        except JobError:
            if is_optional:
                return
            raise
        if copy:
            with using_file(f"{include.place}: include into", copy):
                copy.write_text(text, "utf-8", "surrogateescape")
        self.read(text, f" of {source}", depth + 1)

    def _queue(self, queue: Command, lines: Lines) -> None:
        first = self.queued[-1].numbers[-1] + 1 if self.queued else 0
        queue = replace(queue, value=self._macros.expand(queue).strip())
        try:
            items = read_items(queue, first, lines, self._folder, self._warn)
        except ValueError as error:
            raise queue.error(error) from None
        if not (count := len(items.numbers["process"])):
            self.why_no_jobs = queue.says("it has no items, or a count of 0, so the file queues no job")
            return
        given = {key: self._macros.defined[key] for key in self._commands}
        # A variable may itself be a command, as in `queue arguments from ...`.
        for key in filter(vocabulary.standard_name, items.variables):
            given[key] = Command(key, f"$({key.replace('+', 'MY.')})", queue.place)
        self._expanded += len(given)
        if self._expanded > _MAX_COMMANDS or len(self.queued) >= MAX_REQUESTS:
            raise queue.error("the file has too many `queue` statements; use `queue from`", Cause.LIMIT)
        commands = self._macros.for_jobs(vocabulary.by_standard_name(given), items.numbers, items.variables)
        self.queued.append(Jobs(queue, range(first, first + count), commands, self._macros.columns))
        for key in items.variables.keys() - self._macros.used - {"item"}:
            self._warn(queue.says(f"nothing uses the variable {key}"))


def _lines_until(end: str, command: Command, lines: Lines) -> str:
    """Return a value of several lines, which `name @=tag` has begun."""
    parts: list[str] = []
    for _, line in lines:
        if line == end:
            return "\n".join(parts)
        parts.append(line)
    raise command.error(f"its value has no last line `{end}`", Cause.SYNTAX)
