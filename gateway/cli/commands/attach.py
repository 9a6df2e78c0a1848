"""`gridgate attach`."""

import click

from gateway.cli.following.ending import FollowingCommand, follow_to_the_end
from gateway.cli.job_names import Placed, ce_option, find_records, jobs_argument
from gateway.cli.terminal import note


@click.command(cls=FollowingCommand)
@jobs_argument
@ce_option
def command(names: tuple[str, ...], ce: str | None) -> None:
    """Go on as `run` would: show the jobs' output, fetch their files, remove them and exit with their code.

    \b
    gridgate attach 5d41
    gridgate rerun 5d41 && gridgate attach 5d41

    Files that are already here are not fetched again. Ctrl-C leaves the jobs running.
    """
    placed = [Placed(client, job) for client, job in find_records(ce, names)]
    for each in placed:
        if each.job.awaited:
            note(f"job {each.job.id} still lacks inputs; if its upload was cut short, cancel it and submit it again")
    follow_to_the_end(lambda: placed, may_cancel=False)
