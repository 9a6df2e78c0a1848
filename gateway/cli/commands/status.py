"""`gridgate status`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import by_gateway, ce_option, find_job, jobs_argument
from gateway.cli.job_reports import print_job, print_jobs
from gateway.cli.terminal import json_option, print_json


@click.command(cls=Command)
@jobs_argument
@ce_option
@json_option
def command(names: tuple[str, ...], ce: str | None, as_json: bool) -> None:
    """Show one job in full, or several in brief. The start of an id is enough.

    \b
    gridgate status 5d41
    gridgate status --json 5d41 | jq -r '.[0].state'
    """
    named = [find_job(ce, name) for name in names]
    if as_json:
        print_json([client.status(job_id) for client, job_id in named])
    elif len(named) > 1:
        # The table has no `why`, so one request to each gateway will do.
        found = {client: iter(client.statuses(ids)) for client, ids in by_gateway(named).items()}
        print_jobs(next(found[client]) for client, _ in named)
    else:
        client, job_id = named[0]
        print_job(client.status(job_id))
