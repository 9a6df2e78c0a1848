"""`gridgate rerun`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, jobs_argument, order_jobs
from gateway.client import Order


@click.command(cls=Command)
@jobs_argument
@ce_option
def command(names: tuple[str, ...], ce: str | None) -> None:
    """Run failed jobs or tasks again. For an array, only the tasks that failed run again.

    \b
    gridgate rerun 5d41 && gridgate attach 5d41
    gridgate rerun 5d41.17
    """
    order_jobs(ce, names, Order.RESTART)
