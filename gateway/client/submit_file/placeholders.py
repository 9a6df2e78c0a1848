"""Turning the jobs of a `queue` statement into the tasks of one array, where placeholders can carry what differs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

from gateway.client.submit_file.macros import MARK, Column
from gateway.client.submit_file.sources import Command
from gateway.client.submit_file.statements import Jobs
from gateway.model.documents import NewArray
from jobmanagers.arrays import OF_MACHINE, TASK, placeholders, write_numbers

_WORDS = {"arguments", "environment", "shell"}
_INPUTS = {"executable", "input", "transfer_input_files", "transfer_common_input"}
_PATHS = {*_INPUTS, "output", "error", "log", "initialdir", "transfer_output_files", "transfer_output_remaps"}
# The characters that mean something to HTCondor or to the gateway. They stay in the request, outside any placeholder.
_IN_WORDS = r"""\s'"\\$,;{}#)"""
_IN_PATHS = rf"{_IN_WORDS}/=*?\["
_SYNTAX_OF_WORDS, _PLAIN_IN_WORDS = re.compile(f"([{_IN_WORDS}]+)"), re.compile(f"[^{_IN_WORDS}\0]+")
_SYNTAX_OF_PATHS, _PLAIN_IN_PATHS = re.compile(f"([{_IN_PATHS}]+)"), re.compile(f"[^{_IN_PATHS}\0]+")
_OF_MACHINE = re.compile(r"\$\$\((opsys|arch)(?::[^)]*)?\)", re.IGNORECASE)
_RESERVED = re.compile("|".join([TASK, *OF_MACHINE, r"v\d+"]))


class NotAnArray(Exception):
    """The jobs cannot be the tasks of one array. The message says why."""


def names_machine(commands: Mapping[str, Command]) -> bool:
    """Tell whether a command has $$(OpSys) or $$(Arch), which only a task of an array can get."""
    return any(_OF_MACHINE.search(commands[key].value) for key in commands.keys() & (_WORDS | _INPUTS))


def as_array(jobs: Jobs) -> tuple[dict[str, Command], NewArray]:
    """Return the commands with placeholders in them, and the array that fills those. Raises `NotAnArray`."""
    variables: dict[tuple[str, ...], str] = {}
    commands = {}
    for key, command in jobs.commands.items():
        text = command.value
        if key in _WORDS | _PATHS:
            check_braces(command, text)
        elif "\0" in text:
            raise NotAnArray(command.says("this differs between the jobs"))
        if key in _WORDS | _INPUTS:
            text = _OF_MACHINE.sub(lambda found: f"{{{found[1].lower()}}}", text)
        for number in dict.fromkeys(MARK.findall(text)):
            column = jobs.columns[int(number)]
            carried = f"{{{TASK}}}"
            if column != jobs.numbers:
                carried = _carried(_parts(command, column, is_path=key in _PATHS), variables)
            text = text.replace(f"\0{number}\0", carried)
        commands[key] = replace(command, value=text)
    first, last = jobs.numbers[0], jobs.numbers[-1]
    tasks = f"{first}-{last}" if last - first + 1 == len(jobs.numbers) else write_numbers(jobs.numbers)
    return commands, NewArray(tasks, variables={name: values for values, name in variables.items()})


def alike_jobs(jobs: Jobs) -> Iterator[Jobs]:
    """Split the jobs into groups that may each be an array: they have the same needs, and values of the same form."""
    traits: list[Iterable[object]] = [repeat(None, len(jobs.numbers))]
    for key, command in jobs.commands.items():
        for column in (jobs.columns[int(number)] for number in set(MARK.findall(command.value))):
            if key not in _WORDS | _PATHS:
                traits.append(column)
            elif column != jobs.numbers:
                plain = _PLAIN_IN_PATHS if key in _PATHS else _PLAIN_IN_WORDS
                traits.append(plain.sub("x", "\0".join(map(str, column))).split("\0"))
    groups = defaultdict(list)
    for index, form in enumerate(zip(*traits, strict=True)):
        groups[form].append(index)
    for indexes in groups.values():
        columns: list[Any] = [[column[index] for index in indexes] for column in jobs.columns]
        group = Jobs(jobs.queue, columns[0], jobs.commands, columns)
        _, first = next(group.each())
        shared = {key: command for key, command in first.items() if key not in _WORDS | _PATHS}
        yield replace(group, commands=jobs.commands | shared)


def check_braces(command: Command, text: str) -> None:
    """Raise `NotAnArray` if the user's own text would be taken for a placeholder."""
    for name in filter(_RESERVED.fullmatch, placeholders(text)):
        raise NotAnArray(command.says(f"an array would replace the text {{{name}}}"))


def _parts(command: Command, column: Column, *, is_path: bool) -> list[tuple[str, ...]]:
    """Split a column into columns of plain text, with columns of syntax between them. Raises `NotAnArray`."""
    syntax = _SYNTAX_OF_PATHS if is_path else _SYNTAX_OF_WORDS
    values = tuple(map(str, column))
    parts = [values]
    if syntax.search("".join(values)):
        rows = list(map(syntax.split, values))
        if len(set(map(len, rows))) > 1:
            raise NotAnArray(command.says("the jobs' values have different numbers of words or folders"))
        parts = list(zip(*rows, strict=True))
    for index, part in enumerate(parts):
        distinct = set(part)
        is_plain = index % 2 == 0 and "" not in distinct and "".join(distinct).isprintable()
        if len(distinct) > 1 and (not is_plain or (is_path and distinct & {".", ".."})):
            raise NotAnArray(command.says("the jobs' values differ in punctuation, or some are empty"))
        if "{" in part[0]:
            raise NotAnArray(command.says("the jobs' values have braces"))
    return parts


def _carried(parts: Sequence[tuple[str, ...]], variables: dict[tuple[str, ...], str]) -> str:
    """Return the text for a column, with a placeholder for each part that differs. These are added to `variables`."""
    texts = []
    for part in parts:
        if part.count(part[0]) == len(part):
            texts.append(part[0])
        else:
            texts.append("{" + variables.setdefault(part, f"v{len(variables) + 1}") + "}")
    return "".join(texts)
