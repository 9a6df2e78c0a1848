"""The jobs that a `queue` statement asks for: `queue [COUNT] [NAMES in|from|matching [SLICE] ITEMS]`."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.client.submit_file.expressions import number
from gateway.client.submit_file.macros import Column, key_of
from gateway.client.submit_file.sources import Command, read_source, split_lines
from jobmanagers.arrays import MAX_TASKS
from jobmanagers.faults import Cause

_MAX_VALUES = 20 * MAX_TASKS
_SOURCE = re.compile(r"(?<![^\s,(])(in|from|matching)(?=[\s(\[])\s*", re.IGNORECASE)
_NAME = re.compile(r"\+?[A-Za-z_][\w.]*", re.ASCII)
_QUALIFIER = re.compile(
    r"(?:(?P<kind>files|dirs|any)(?=[\s(])|(?P<table>table)(?:\((?P<options>[^)]*)\)|(?=\s))"
    r"|\[(?P<slice>\s*+(?:-?\d{1,9})?(?:\s*+:\s*+(?:-?\d{1,9})?){0,2})\s*+\](?![*?\[]))\s*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Items:
    """The values of the variables for each job, and its $(Process), $(Step) and $(Row)."""

    numbers: dict[str, Column]
    variables: dict[str, Column]


@dataclass
class _Table:
    """How a row is split into values."""

    separators: str = ", \t"
    header: int | None = None  # the row that has the variables' names
    skip: int = 0
    padding: str = " \t"


def read_items(
    queue: Command, first: int, lines: Iterator[tuple[int, str]], folder: Path, warn: Callable[[str], None]
) -> Items:
    """Read a `queue` statement whose macros are expanded. Its list may go on in `lines`. Raises ValueError.

    `first` is the number of its first job.
    """
    head, *source = _SOURCE.split(queue.value, maxsplit=1)
    names: list[str] = []
    words = re.findall(r"[^\s,]+|,", head)
    while source and words and (words[-1] == "," or _NAME.fullmatch(words[-1])):
        names.append(words.pop())
    names = [name for name in reversed(names) if name != ","] or ["Item"]
    try:
        count = int(number(" ".join(words) or "1"))
    except ValueError:
        raise ValueError(f"expected a number, or names and `in`, `from` or `matching`, not {head[:60]!r}") from None
    if count < 0:
        raise ValueError(f"the number of jobs cannot be {count}")
    rows, chosen, table = [""], slice(None), _Table()
    if source:
        rows, chosen, table = _rows(queue, source[0].lower(), source[1], lines, folder, warn)
    if table.header is not None and rows[table.header :]:
        names = [name.strip() for name in re.split(f"[{re.escape(table.separators)}]", rows.pop(table.header))]
        if not all(map(_NAME.fullmatch, names)):
            raise ValueError(f"the table's header must have names for variables, not {', '.join(names)[:60]!r}")
        del rows[: table.header and table.header - 1 + table.skip]  # This is how condor_submit counts.
    indexes = range(len(rows))[chosen]
    total = count * len(indexes)
    if first + total > MAX_TASKS or total * len(names) > _MAX_VALUES:
        raise queue.error(f"a file may queue at most {MAX_TASKS} jobs, with {_MAX_VALUES} values", Cause.LIMIT)
    if not total:
        return Items({"process": ()}, {})
    steps = range(count) if len(indexes) == 1 else list(range(count)) * len(indexes)
    numbers: dict[str, Column] = {"process": range(first, first + total), "step": steps}
    numbers["row"] = indexes if count == 1 else [index for index in indexes for _ in range(count)]
    columns = _columns(rows[chosen], len(names), table) if source else []
    if count > 1:
        columns = [[value for value in column for _ in range(count)] for column in columns]
    return Items(numbers, dict(zip(map(key_of, names), columns, strict=False)))


def _rows(
    queue: Command, source: str, text: str, lines: Iterator[tuple[int, str]], folder: Path, warn: Callable[[str], None]
) -> tuple[list[str], slice, _Table]:
    """Return the items that follow the word `source`, the slice of them that is wanted, and how to split each."""
    kind, chosen, table = "any", slice(None), _Table()
    while qualifier := _QUALIFIER.match(text):
        if (qualifier["kind"] and source != "matching") or (qualifier["table"] and source != "from"):
            raise ValueError(f"`{qualifier[0].strip()}` cannot follow `{source}`; if it is an item, use brackets")
        if qualifier["kind"]:
            kind = qualifier["kind"].lower()
        elif qualifier["table"]:
            table = _table(qualifier["options"] or "")
        else:
            chosen = slice(*[*(int(end) if end.strip() else None for end in qualifier["slice"].split(":")), None][:3])
            if chosen.step is not None and chosen.step < 1:
                raise ValueError("the step of a slice must be 1 or more")
        text = text[qualifier.end() :]
    if text.startswith("("):
        rows = _bracketed(text[1:], lines)
    elif source == "from":
        rows = _file_rows(read_source(queue, text, folder))
        if any(row.startswith("#") for row in rows):
            warn(queue.says(f"a line of {text} starts with #, and makes a job like any other, as in HTCondor"))
    else:
        rows = [text]
    if source != "from":
        rows = re.findall(r"[^\s,]+", " ".join(rows), re.ASCII)
    if source == "matching":
        rows = _matching(rows, kind, folder, lambda problem: warn(queue.says(problem)))
    return rows, chosen, table


def _table(options: str) -> _Table:
    table = _Table(",", header=0)
    for option in filter(str.strip, options.split(",")):
        name, _, value = (part.strip() for part in option.partition("="))
        match name.lower():
            case "standard":
                table = _Table()
            case "csv":
                table = _Table(",")
            case "header":
                table.header = None if value.lower() == "none" or number(value) < 0 else int(number(value))
            case "skip":
                table.skip = max(0, int(number(value)))
            case "trim":
                table.padding = " \t" if number(value) else ""
            case "sep" | "comma_sep":
                first = value[:1] if name.lower() == "sep" else "," * bool(number(value))
                table.separators = first + table.separators[1:] if first else ", \t"
            case _:
                raise ValueError(f"a table has no option {name[:60]!r}; it has header, skip, sep, trim and csv")
    return table


def _bracketed(first: str, lines: Iterator[tuple[int, str]]) -> list[str]:
    """Return the rows of a list in brackets, which starts with `first` and may go on over more lines."""
    rows = [first.removesuffix(")").strip()]
    if not first.endswith(")"):
        for _, line in lines:
            if line.startswith(")"):
                break
            rows.append(line)
        else:
            raise ValueError("its list has no line that starts with ')'")
    return list(filter(None, rows))


def _file_rows(text: str) -> list[str]:
    joined = "\n".join(split_lines(text)).replace("\\\n", "")
    return list(filter(None, joined.split("\n")))


def _matching(patterns: list[str], kind: str, folder: Path, warn: Callable[[str], None]) -> list[str]:
    """Return the paths that match. As in HTCondor, a folder's name ends in a slash."""
    found = []
    for pattern in patterns:
        paths = glob.glob(pattern.replace("[^", "[!"), root_dir=folder)
        paths = [path.rstrip("/") + "/" if os.path.isdir(folder / path) else path for path in paths]
        paths = [path for path in paths if kind == "any" or path.endswith("/") == (kind == "dirs")]
        if not paths:
            warn(f"nothing matches {pattern}")
        found += sorted(paths)
    return list(dict.fromkeys(found))


def _columns(rows: Sequence[str], width: int, table: _Table) -> list[Sequence[str]]:
    """Split the rows into a column for each variable. The last one takes the rest of the row."""
    if width == 1:
        return [rows]
    padding = f"[{table.padding}]*" if table.padding else ""
    usual = re.compile(f"[{re.escape(table.separators)}]{padding}")
    units = re.compile(f"\x1f{padding}")  # A row that has this separator has no other.
    empty = [""] * width
    split = [((units if "\x1f" in row else usual).split(row, width - 1) + empty)[:width] for row in rows]
    return [[value.rstrip(table.padding) for value in column] for column in zip(*split, strict=True)]
