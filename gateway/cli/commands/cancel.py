"""`gridgate cancel`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, jobs_argument, order_jobs
from gateway.client import Order


@click.command(cls=Command)
@jobs_argument
@ce_option
@click.option("--remove", is_flag=True, help="Also remove the jobs and their files from the gateway.")
def command(names: tuple[str, ...], ce: str | None, remove: bool) -> None:
    """Cancel jobs, arrays or tasks. One that has already ended stays as it is.

    \b
    gridgate cancel 5d41 7b52.17
    gridgate cancel --remove 5d41
    """
    order_jobs(ce, names, Order.CLEAN if remove else Order.CANCEL)
