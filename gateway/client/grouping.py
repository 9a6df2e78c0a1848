"""Turning requests that are alike into one array, whose tasks differ by placeholders."""

import os
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path

import msgspec

from gateway.client.request import Request
from gateway.languages.rsl.tree import Concatenation, Text
from gateway.model.documents import JobRecord, NewArray
from jobmanagers.arrays import MAX_TASKS, OF_MACHINE, TASK, Array, can_be_value, fill, task_id, write_numbers

_VARIABLE = "value_"
_PLACEHOLDER = re.compile(rf"\{{(?:{'|'.join((TASK, *OF_MACHINE))}|{_VARIABLE}[0-9]+)}}")
_WORD = string.ascii_letters + string.digits


@dataclass(frozen=True)
class Group:
    """What is sent for one request, or for several that became the tasks of an array."""

    request: Request
    size: int = 1

    def records(self, job: JobRecord) -> list[JobRecord]:
        """Return a record for each of the original requests, given that of the job that was made for them."""
        if self.size == 1 or self.request.array is None:
            return [job]
        array = Array(self.request.array.tasks, self.request.array.variables)
        return [_task_record(job, array.values(position)) for position in range(self.size)]


def group_alike(requests: Iterable[Request]) -> Iterator[Group]:
    """Yield the requests in order, with each run of alike ones as one array if placeholders can tell them apart."""
    for _, run in groupby(requests, _common_part):
        alike = list(run)
        if 1 < len(alike) <= MAX_TASKS and (array := _as_array(alike)):
            yield Group(array, len(alike))
        else:
            yield from map(Group, alike)


def _common_part(request: Request) -> object:
    """Return all that the tasks of an array must share."""
    # A task can be released only once it is in the batch system, so a job that starts on hold stays a job.
    if request.key or request.array or request.hold:
        return object()
    return (
        (request.name, request.delegate, request.after, request.earlier_results, request.retries, request.directory),
        (request.transfer_executable, request.needs, request.memory_is_limit, request.stage_in, request.scripts),
        (request.condor_submit, request.gpu_choices, request.user_rsl, request.environment.keys()),
        (len(request.arguments), len(request.uploads), len(request.outputs), len(request.results)),
    )


class _TooDifferent(Exception):
    """Placeholders cannot express how the requests differ."""


def _as_array(requests: Sequence[Request]) -> Request | None:
    first, templates = requests[0], _Templates(_numbers(requests))

    def remote(texts_of: Callable[[Request], Iterable[str]]) -> list[str]:
        return [templates.remote(texts) for texts in zip(*map(texts_of, requests), strict=True)]

    try:
        _check_literal([first.rsl, *(each.path for each in first.earlier_results)])
        names = [templates.local(texts) for texts in zip(*(each.results for each in requests), strict=True)]
        places = map(templates.path, zip(*(each.results.values() for each in requests), strict=True))
        uploads, inputs = _all_uploads(requests), remote(lambda each: each.uploads)
        array = replace(
            first,
            executable=templates.text([each.executable for each in requests]),
            arguments=remote(lambda each: each.arguments),
            stdin=templates.text([each.stdin for each in requests]),
            stdout=templates.text([each.stdout for each in requests]),
            stderr=templates.text([each.stderr for each in requests]),
            environment={
                name: templates.remote([each.environment[name] for each in requests]) for name in first.environment
            },
            uploads=uploads,
            outputs=remote(lambda each: each.outputs),
            results={name: place for name, place in zip(names, places, strict=True) if place},
            new_files_to=templates.path([each.new_files_to for each in requests]),
            log=templates.path([each.log for each in requests]),
        )
    except _TooDifferent:
        return None
    own_inputs = None if len(uploads) == len(inputs) else (*inputs, *first.scripts)
    tasks = NewArray(write_numbers(map(int, templates.numbers)), variables=templates.sent, inputs=own_inputs)
    return replace(array, array=tasks, local_variables=templates.kept)


def _numbers(requests: Sequence[Request]) -> Sequence[int]:
    """Return the tasks' numbers: those that a submit file gave the jobs, or else 1, 2 and so on."""
    numbers = [each.process for each in requests]
    if all(number < following for number, following in pairwise(numbers)):
        return numbers
    return range(1, len(requests) + 1)


def _all_uploads(requests: Sequence[Request]) -> dict[str, Path]:
    uploads: dict[str, Path] = {}
    for request in requests:
        for name, path in request.uploads.items():
            if uploads.setdefault(name, path) != path:
                raise _TooDifferent
    return uploads


class _Templates:
    """Makes one text with placeholders from a text for each task, and keeps the variables that this needs."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self.numbers = tuple(map(str, numbers))
        self.sent: dict[str, tuple[str, ...]] = {}
        self.kept: dict[str, tuple[str, ...]] = {}  # These are only for paths on this machine.

    def text(self, texts: Sequence[Text | None]) -> Text | None:
        """Return the template of an RSL value, which may be absent or hold the site's variables."""
        if len(plain := [each for each in texts if isinstance(each, str)]) == len(texts):
            return self.remote(plain)
        if texts.count(texts[0]) == len(texts):
            return texts[0]
        joined = [each.parts for each in texts if isinstance(each, Concatenation)]
        if len(joined) < len(texts) or len(set(map(len, joined))) > 1:
            raise _TooDifferent
        parts = map(self.text, zip(*joined, strict=True))
        return Concatenation(tuple(part for part in parts if part and not isinstance(part, Concatenation)))

    def remote(self, texts: Sequence[str]) -> str:
        """Return a template that the gateway fills in."""
        if (template := self._by_number(texts)) is not None:
            return template
        start = os.path.commonprefix(texts).rstrip(_WORD)  # noqa: RUF071
        end = os.path.commonprefix([text[len(start) :][::-1] for text in texts]).rstrip(_WORD)[::-1]  # noqa: RUF071
        values = tuple(text[len(start) : len(text) - len(end)] for text in texts)
        if not all(map(can_be_value, values)):
            raise _TooDifferent
        return start + self._variable(self.sent, values) + end

    def local(self, texts: Sequence[str]) -> str:
        """Return a template that only this machine fills in."""
        template = self._by_number(texts)
        return self._variable(self.kept, tuple(texts)) if template is None else template

    def path(self, paths: Sequence[Path | None]) -> Path | None:
        if all(paths):
            return Path(self.local(list(map(str, paths))))
        if any(paths):
            raise _TooDifferent
        return None

    def _by_number(self, texts: Sequence[str]) -> str | None:
        """Return the template if it needs no variable: the texts are the same, or differ only by the task's number."""
        _check_literal(texts)
        if texts.count(texts[0]) == len(texts):
            return texts[0]
        pieces = re.split(f"(?<![0-9]){self.numbers[-1]}(?![0-9])", texts[-1])
        if all(number.join(pieces) == text for number, text in zip(self.numbers, texts, strict=True)):
            return f"{{{TASK}}}".join(pieces)
        return None

    def _variable(self, variables: dict[str, tuple[str, ...]], values: tuple[str, ...]) -> str:
        """Return the placeholder for these values, and add a variable unless one has them."""
        new_name = f"{_VARIABLE}{len(self.sent) + len(self.kept) + 1}"
        name = next((name for name, known in variables.items() if known == values), new_name)
        variables[name] = values
        return f"{{{name}}}"


def _check_literal(texts: Sequence[str]) -> None:
    """Refuse a text that looks like a placeholder. It must reach its job as it is, and so not in an array."""
    if _PLACEHOLDER.search("\n".join(texts)):
        raise _TooDifferent


def _task_record(array: JobRecord, values: dict[str, str]) -> JobRecord:
    return msgspec.structs.replace(
        array,
        id=task_id(array.id, values[TASK]),
        task=int(values[TASK]),
        tasks=None,
        executable=fill(array.executable, values),
        arguments=tuple(fill(word, values) for word in array.arguments),
        stdout=array.stdout and fill(array.stdout, values),
        stderr=array.stderr and fill(array.stderr, values),
        outputs=tuple(fill(name, values) for name in array.outputs),
    )
