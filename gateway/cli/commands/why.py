"""`gridgate why`."""

import click

from gateway.cli.failures import Command
from gateway.cli.hints import about
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.task_reports import explain_tasks
from gateway.cli.terminal import json_option, print_json


@click.command(cls=Command)
@job_argument
@ce_option
@json_option
def command(name: str, ce: str | None, as_json: bool) -> None:
    """Say why a job is waiting, or why it failed. For an array, name the tasks that failed, by their reasons.

    \b
    gridgate why 5d41
    """
    client, job_id = find_job(ce, name)
    job = client.status(job_id)
    lines = [] if job.tasks is None else explain_tasks(client, client.tasks(job_id))
    if as_json:
        of_array = {} if job.tasks is None else {"tasks": job.tasks, "reasons": lines}
        print_json({"id": job.id, "state": job.state, "why": job.why, **of_array})
    else:
        click.echo("\n  ".join([f"{job.state}: {about(client, job, job.why)}", *lines]))
