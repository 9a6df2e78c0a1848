"""What the shell offers for a word that is being typed. A gateway that fails or is slow gives nothing."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    add_completion_class,
)

from gateway.client import Client, JobError
from gateway.client.layout import SHORT_ID_LENGTH
from gateway.client.named_sites import named_sites
from gateway.client.receipts import submitted_jobs
from infoprovider.support.quoting import printable

_MAX_SECONDS = 3
_MAX_JOBS = 200

_Source = Callable[[str | None, str], Iterable[tuple[str, str]]]  # from --ce and the typed part, to words with notes


@add_completion_class
class _Bash(BashComplete):
    """Joins the words that bash has split at : = and @, such as a URL."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words, typed = super().get_completion_args()
        return re.sub(r"\n([:=@])(?:\n|$)", r"\1", "\n".join(words)).removesuffix("=").splitlines(), typed


class _WholeWords(ShellComplete):
    """Keeps the option in `--platform=mac`, for a shell that replaces the whole word."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        items = super().get_completions(args, incomplete)
        if option := re.match(r"--[\w-]+=", incomplete):
            for item in items:
                item.value = option[0] + item.value
        return items


@add_completion_class
class _Zsh(_WholeWords, ZshComplete):
    pass


@add_completion_class
class _Fish(_WholeWords, FishComplete):
    pass


def suggest(kind: str, context: click.Context, typed: str) -> list[CompletionItem]:
    """Return the words of one kind that start with what has been typed."""
    sources: dict[str, _Source] = {"job": _jobs, "platform": _platforms, "site": lambda *_: named_sites().items()}
    deadline = threading.Timer(_MAX_SECONDS, os._exit, [0])  # Nothing else ends a wait for the name service.
    deadline.start()
    found: dict[str, str] = {}
    try:
        with suppress(JobError):
            found = dict(sources[kind](context.params.get("ce"), typed.lower()))
    finally:
        deadline.cancel()
    # The shell takes a word as it is, so a gateway must not be able to put anything else on the command line.
    return [
        CompletionItem(word, help=printable(note) or None)
        for word, note in found.items()
        if word.startswith(typed.lower()) and re.fullmatch(r"\w[\w.+-]*", word)
    ]


def _jobs(ce: str | None, typed: str) -> Iterator[tuple[str, str]]:
    """Yield the gateway's jobs, newest first. If none is named, yield those that were submitted from this machine."""
    length = SHORT_ID_LENGTH if len(typed) <= SHORT_ID_LENGTH else None
    if not ce:
        yield from ((job_id[:length], gateway) for gateway, job_id in submitted_jobs(typed))
        return
    with Client(ce, patience=0) as client:
        for job in reversed(client.jobs(prefix=typed, limit=_MAX_JOBS).jobs):
            yield job.id[:length], f"{job.state} {job.name or ''}".strip()


def _platforms(ce: str | None, _typed: str) -> Iterator[tuple[str, str]]:
    from gateway.client.pool_summary import fetch_summary

    yield "any", ""
    for each in fetch_summary(ce).platforms if ce else ():
        yield each.platform.os_family, ""
        yield each.platform.name, ""
