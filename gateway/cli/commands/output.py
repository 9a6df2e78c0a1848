"""`gridgate output`."""

import sys

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.terminal import Screen


@click.command(cls=Command)
@job_argument
@ce_option
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--stderr", is_flag=True, help="Show its standard error instead.")
def command(name: str, ce: str | None, follow: bool, stderr: bool) -> None:
    """Show a job's output so far. A machine that does not share the head node's files sends it only at the end.

    \b
    gridgate output --follow 5d41
    gridgate output --stderr 5d41
    """
    client, job_id = find_job(ce, name)
    screen = Screen(sys.stdout)
    for piece in client.output(job_id, "stderr" if stderr else "stdout", follow=follow):
        screen.write(piece)
