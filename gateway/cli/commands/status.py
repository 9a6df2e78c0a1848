"""`gridgate status`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, find_records, jobs_argument
from gateway.cli.job_reports import print_job, print_jobs
from gateway.cli.terminal import json_option, print_json


@click.command(cls=Command)
@jobs_argument
@ce_option
@json_option
def command(names: tuple[str, ...], ce: str | None, as_json: bool) -> None:
    """Show one job, array or task in full, or several in brief. The start of an id is enough.

    \b
    gridgate status 5d41
    gridgate status 5d41.17
    gridgate status --json 5d41 | jq -r '.[0].state'
    """
    if as_json:
        print_json([client.status(job_id) for client, job_id in (find_job(ce, name) for name in names)])
    elif len(names) > 1:
        print_jobs([job for _, job in find_records(ce, names)])
    else:
        client, job_id = find_job(ce, names[0])
        print_job(client, client.status(job_id))
