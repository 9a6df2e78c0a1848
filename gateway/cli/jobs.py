"""`gridgate jobs`."""

import shlex
import time
from collections.abc import Iterable
from datetime import timedelta

import click

from gateway.cli.gateways import UserCommand, ce_option, connect, json_option
from gateway.cli.terminal import note, print_json, print_table
from gateway.client import JobRecord
from gateway.client.results import SHORT_ID_LENGTH

_LONGEST_COMMAND = 60


@click.command(cls=UserCommand)
@ce_option
@click.option("--unfinished", is_flag=True, help="Leave out those that have ended.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=100, show_default=True, help="The newest N.")
@json_option
def command(ce: str | None, unfinished: bool, limit: int, as_json: bool) -> None:
    """List your jobs, oldest first.

    \b
    gridgate jobs --unfinished
    gridgate jobs --json | jq -r '.[].id'
    """
    found = connect(ce).jobs(unfinished=unfinished, limit=limit)
    print_json(found.jobs) if as_json else print_jobs(found.jobs)
    if found.total > len(found.jobs):
        note(f"these are the newest {len(found.jobs)} of {found.total}; --limit shows more")


def print_jobs(jobs: Iterable[JobRecord]) -> None:
    def row(job: JobRecord) -> list[object]:
        what = job.name or command_line(job)[:_LONGEST_COMMAND]
        return [job.id[:SHORT_ID_LENGTH], job.state, job.exit_code, clock(job.submitted_at), _time_run(job), what]

    print_table(("Job", "State", "Exit", "Submitted", "Ran for", "Name or command"), map(row, jobs))


def command_line(job: JobRecord) -> str:
    is_search = job.executable.endswith(("/usr/bin/env", "gridgate-search.bat"))
    return shlex.join(job.arguments if is_search and job.arguments else (job.executable, *job.arguments))


def clock(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _time_run(job: JobRecord) -> timedelta | None:
    if job.started_at is None:
        return None
    return timedelta(seconds=max(0, round((job.ended_at or time.time()) - job.started_at)))
