"""`gridgate cancel`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import by_gateway, ce_option, find_job, jobs_argument
from gateway.client import Order


@click.command(cls=Command)
@jobs_argument
@ce_option
@click.option("--remove", is_flag=True, help="Also remove the jobs and their files from the gateway.")
def command(names: tuple[str, ...], ce: str | None, remove: bool) -> None:
    """Cancel jobs. One that has already ended stays as it is.

    \b
    gridgate cancel 5d41 7b52
    gridgate cancel --remove 5d41
    """
    for client, ids in by_gateway(find_job(ce, name) for name in names).items():
        client.control(Order.CLEAN if remove else Order.CANCEL, *ids)
