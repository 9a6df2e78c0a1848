"""`gridgate jobs`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, connect
from gateway.cli.job_reports import print_jobs
from gateway.cli.terminal import json_option, note, print_json


@click.command(cls=Command)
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
    show = print_json if as_json else print_jobs
    show(found.jobs)
    if found.total > len(found.jobs):
        note(f"these are the newest {len(found.jobs)} of {found.total}; --limit shows more")
