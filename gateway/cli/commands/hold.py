"""`gridgate hold`."""

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, jobs_argument, order_jobs
from gateway.client import Order


@click.command(cls=Command)
@jobs_argument
@ce_option
def command(names: tuple[str, ...], ce: str | None) -> None:
    """Keep jobs, arrays or tasks from running until `gridgate release`.

    \b
    gridgate hold 5d41

    In the pool, a job that is running is stopped, and later starts again from its beginning.
    """
    order_jobs(ce, names, Order.HOLD)
