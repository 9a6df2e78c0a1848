"""Running the statements of an HTCondor submit file, to get the commands of command job. This needs no HTCondor."""

import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gateway.client.submit_file.macros import MAX_CHARACTERS, Macros
from gateway.languages.rsl.parser import MAX_SIZE, decode
from jobmanagers.faults import Cause, JobError, using_file

MAX_JOBS = 10_000

_ASSIGNMENT = re.compile(r"(\+?[\w.]+)\s*=(.*)")
_QUEUE = re.compile(r"queue(?:\s+(.*)|(\d+))?", re.IGNORECASE)
_SOURCE = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"(if|elif|else|endif|include|use|error|warning)\b|[\w.+]+\s*(@=)", re.IGNORECASE)

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Command:
    """One `name = value` line, or a `queue` statement."""

    name: str  # as it was typed
    value: str
    line: int
    is_macro: bool = False  # whether another value uses it

    def error(self, problem: object, cause: Cause = Cause.BAD_VALUE) -> JobError:
        return JobError(cause, f"line {self.line}: {self.name}: {problem}")


def queued_jobs(text: str, folder: Path, cluster: int) -> Iterator[dict[str, Command]]:
    """Yield the commands of command job, by their names in lower case, with their macros expanded."""
    commands: dict[str, Command] = {}
    lines, process = _statements(text), 0
    for number, line in lines:
        if assignment := _ASSIGNMENT.fullmatch(line):
            _assign(commands, Command(assignment[1], assignment[2].strip(), number))
        elif queue := _QUEUE.fullmatch(line):
            statement = Command("queue", queue[1] or queue[2] or "", number)
            steps = list(islice(_steps(statement, commands, lines, folder), MAX_JOBS + 1))
            if process + len(steps) > MAX_JOBS:
                raise statement.error(f"the file queues more than {MAX_JOBS} jobs", Cause.LIMIT)
            for variables in steps:
                numbers = {"cluster": cluster, "clusterid": cluster, "process": process, "procid": process}
                yield _expanded(commands, {name: str(value) for name, value in numbers.items()} | variables)
                process += 1
        elif word := _UNSUPPORTED.match(line):
            raise JobError(Cause.UNSUPPORTED, f"line {number}: `{word[1] or word[2]}` is not supported")
        else:
            raise JobError(Cause.SYNTAX, f"line {number}: expected `command = value` or `queue`, not {line[:60]!r}")
    if not process:
        raise JobError(Cause.MISSING_ATTRIBUTE, "it queues no job; end it with a line `queue`")


def _statements(text: str) -> Lines:
    """Yield command statement with the number of its first line. Continued lines are joined, and comments left out."""
    start = 0
    parts: list[str] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff") + "\n"), 1):
        if "\0" in line:
            raise JobError(Cause.SYNTAX, f"line {number}: this is not text; save the file as UTF-8")
        line = line.strip()
        if line.startswith("#"):
            continue
        if not parts:
            start = number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if statement := "".join(parts).strip():
                yield start, statement
            parts = []


def _assign(commands: dict[str, Command], command: Command) -> None:
    """Set a command. If its value uses its own name as a macro, that stands for its earlier value."""
    key = re.sub(r"^my\.", "+", command.name.lower())
    earlier = commands[key].value if key in commands else ""
    pieces = re.split(rf"(?<!\$)\$\({re.escape(command.name)}\)", command.value, flags=re.IGNORECASE)
    if len(earlier) * (len(pieces) - 1) > MAX_CHARACTERS:
        raise command.error(f"it grows to more than {MAX_CHARACTERS} characters")
    commands[key] = Command(command.name, earlier.join(pieces), command.line)


def _expanded(commands: Mapping[str, Command], variables: Mapping[str, str]) -> dict[str, Command]:
    """Return one job's commands, with their macros expanded. `variables` are those of its `queue` statement."""
    macros = Macros({key: command.value for key, command in commands.items()} | dict(variables))
    # A variable of `queue` may itself be a command, as in `queue arguments from ...`.
    given = dict(commands) | {key: Command(key, value, 0) for key, value in variables.items()}
    values = {key: _expand(macros, command) for key, command in given.items()}
    return {
        key: Command(command.name, values[key].strip(), command.line, key in macros.used or key in variables)
        for key, command in given.items()
    }


def _expand(macros: Macros, command: Command) -> str:
    try:
        return macros.expand(command.value)
    except ValueError as error:
        raise command.error(error, Cause.SUBSTITUTION) from None


def _steps(queue: Command, commands: Mapping[str, Command], lines: Lines, folder: Path) -> Iterator[dict[str, str]]:
    """Yield the variables of command job of `queue [COUNT] [NAMES in|from|matching ITEMS]`."""
    terms = _expand(Macros({key: command.value for key, command in commands.items()}), queue)
    head, *source = _SOURCE.split(terms, maxsplit=1)
    words = head.replace(",", " ").lower().split()
    count = int(words.pop(0)) if words and re.fullmatch(r"[0-9]{1,9}", words[0]) else 1
    if not all(word.isidentifier() for word in words) or (words and not source):
        raise queue.error(f"expected a number, or names and then `in`, `from` or `matching`, not {terms[:60]!r}")
    names = words or ["item"]
    items = _items(queue, source[0].lower(), source[1].strip(), lines, folder) if source else [""]
    for row, item in enumerate(items):
        # The last name takes the rest of the item.
        fields = re.split(r"\s*,\s*|\s+", item, maxsplit=len(names) - 1) if len(names) > 1 else [item]
        named = dict.fromkeys(names, "") | dict(zip(names, fields, strict=False))
        for step in range(count):
            yield {"step": str(step), "row": str(row), "itemindex": str(row)} | named


def _items(queue: Command, source: str, text: str, lines: Lines, folder: Path) -> list[str]:
    """Return the items that `text` gives, after the word `source`: `in`, `from` or `matching`."""
    kind = re.match(r"(files|dirs)\s+", text, re.IGNORECASE) if source == "matching" else None
    text = text[kind.end() :] if kind else text
    if re.match(r"\[[-\d:]*\]", text) or text.endswith("|"):
        raise queue.error("a slice, or a command that gives the items, is not supported", Cause.UNSUPPORTED)
    if text.startswith("("):
        rows = _bracketed(queue, text[1:], lines)
    elif source == "from":
        with using_file(f"line {queue.line}: queue from", text), (folder / text).open("rb") as file:
            rows = [row for _, row in _statements(decode(file.read(MAX_SIZE + 1)))]
    else:
        rows = [text]
    if source == "from":
        return rows
    words = " ".join(rows).replace(",", " ").split()
    if source == "in":
        return words
    found = dict.fromkeys(name for word in words for name in sorted(glob.glob(word, root_dir=folder)))
    return [name for name in found if not kind or (folder / name).is_dir() == (kind[1].lower() == "dirs")]


def _bracketed(queue: Command, first: str, lines: Lines) -> list[str]:
    """Return the rows of a list in brackets, which starts with `first` and may go on over more lines."""
    rows = [first.removesuffix(")").strip()]
    if not first.endswith(")"):
        for _, line in lines:
            if line.startswith(")"):
                break
            rows.append(line)
        else:
            raise queue.error("its list has no line that starts with ')'", Cause.SYNTAX)
    return list(filter(None, rows))
