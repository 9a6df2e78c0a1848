"""`gridgate run`."""

import sys
from typing import Any

import click

from gateway.cli.following.ending import FollowingCommand, follow_to_the_end
from gateway.cli.job_names import Placed
from gateway.cli.job_options import JOB_CONTEXT, JobOptions, job_options
from gateway.cli.terminal import note
from gateway.client.tasks import count


@click.command(cls=FollowingCommand, context_settings=JOB_CONTEXT)
@job_options
@click.option("-d", "--detach", is_flag=True, help="Print the job's id and return; `gridgate attach` goes on later.")
def command(detach: bool, **given: Any) -> None:
    """Run a job, show its output, fetch its files and exit with its code.

    \b
    gridgate run --ce https://ce.example.org:8443 -- hostname
    gridgate run --platform macos --cores 4 --time 2h -i data -o result.txt -- ./analyse data
    gridgate run --each-platform -i sim.c -o 'sim.{platform}' -- cc sim.c -o 'sim.{platform}'
    gridgate run --array 1-5000 -i ref.dat -o 'out/{task}.txt' -- './sim.{platform}' {task}
    gridgate run --collector grid.example.org --platform windows -- ./hello.bat
    gridgate run --file hello.sub

    A program such as ./analyse is sent with the job. Any other is the machine's own.

    Ctrl-C cancels the job, and keeps its files. Ctrl-\\ detaches, and leaves it running.
    """
    options = JobOptions(**given)
    requests = options.requests()
    if detach:
        options.print_ids(options.submit(requests))
        return

    def start() -> list[Placed]:
        placed = options.submit(requests)
        for each in placed:
            if (tasks := count(each.job)) > 1:
                keys = "; Ctrl-C cancels it, and Ctrl-\\ detaches" if sys.stderr.isatty() else ""
                note(f"job {options.name_of(each)} has {tasks} tasks{keys}")
        return placed

    follow_to_the_end(start, may_cancel=True)
