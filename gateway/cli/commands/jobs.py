"""`gridgate jobs`."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import islice
from typing import TypeVar

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, completing, connect, find_job
from gateway.cli.job_reports import print_jobs
from gateway.cli.terminal import json_option, note, print_json
from gateway.client import State, TaskState
from gateway.client.tasks import ENDED_TASKS, count

Kind = TypeVar("Kind", bound=StrEnum)


@click.command(cls=Command)
@click.argument("array", metavar="[ARRAY]", required=False, shell_complete=completing("job"))
@ce_option
@click.option("--name", metavar="GLOB", default="", help="Only the jobs with such a name, such as 'sweep-*'.")
@click.option("--state", "states", metavar="STATE", multiple=True, help="Only those in this state, such as failed.")
@click.option("--unfinished", is_flag=True, help="Leave out those that have ended.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=100, show_default=True, help="The newest N.")
@json_option
def command(
    array: str | None, ce: str | None, name: str, states: Sequence[str], unfinished: bool, limit: int, as_json: bool
) -> None:
    """List your jobs, oldest first, with one row for each array. Or list the tasks of one array.

    \b
    gridgate jobs --unfinished
    gridgate jobs --name 'sweep-*' --state running,queued
    gridgate jobs --state failed 5d41
    gridgate jobs --json | jq -r '.[].id'
    """
    if array is None:
        found = connect(ce).jobs(unfinished=unfinished, limit=limit, name=name, states=_read_states(states, State))
        jobs, total, which = found.jobs, found.total, "newest"
    elif name:
        raise click.UsageError("an array's tasks have no names of their own, so --name does not apply")
    else:
        client, array_id = find_job(ce, array)
        wanted = _read_states(states, TaskState) or list(TaskState)
        if unfinished:
            wanted = [state for state in wanted if state not in ENDED_TASKS]
        tasks = client.tasks(array_id)
        total, which = count(tasks.job, *wanted) if wanted else 0, "first"
        jobs = list(client.task_records(array_id, islice(tasks.numbers(*wanted), min(limit, total))))
    show = print_json if as_json else print_jobs
    show(jobs)
    if total > len(jobs):
        note(f"these are the {which} {len(jobs)} of {total}; --limit shows more")


def _read_states(texts: Sequence[str], kind: type[Kind]) -> list[Kind]:
    try:
        return list(dict.fromkeys(kind(word.strip().lower()) for text in texts for word in text.split(",")))
    except ValueError:
        raise click.BadParameter(f"the states are {', '.join(kind)}", param_hint="--state") from None
