"""`gridgate why`."""

import click

from gateway.cli.gateways import UserCommand, ce_option, find_job, job_argument, json_option
from gateway.cli.terminal import print_json
from infoprovider.quoting import printable


@click.command(cls=UserCommand)
@job_argument
@ce_option
@json_option
def command(name: str, ce: str | None, as_json: bool) -> None:
    """Say why a job is waiting, or why it failed.

    \b
    gridgate why 5d41
    """
    client, job_id = find_job(ce, name)
    job = client.status(job_id)
    if as_json:
        print_json({"id": job.id, "state": job.state, "why": job.why})
    else:
        click.echo(printable(f"{job.state}: {job.why}"))
