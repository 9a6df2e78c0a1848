"""`gridgate release`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, jobs_argument, order_jobs
from gateway.client import Order


@click.command(cls=Command)
@jobs_argument
@ce_option
def command(names: tuple[str, ...], ce: str | None) -> None:
    """Let jobs, arrays or tasks run that are held.

    \b
    gridgate release 5d41
    """
    order_jobs(ce, names, Order.RELEASE)
