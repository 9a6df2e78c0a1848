"""`gridgate output`."""

import sys
from collections.abc import Iterator

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.terminal import Screen
from gateway.client import Client
from gateway.client.client import Stream
from gateway.model.documents import FileList
from jobmanagers.states import ENDED


@click.command(cls=Command)
@job_argument
@ce_option
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--stderr", is_flag=True, help="Show its standard error instead.")
def command(name: str, ce: str | None, follow: bool, stderr: bool) -> None:
    """Show the output so far of a job or a task, or of each task of an array in turn.

    \b
    gridgate output --follow 5d41
    gridgate output --stderr 5d41.17
    """
    client, job_id = find_job(ce, name)
    screen = Screen(sys.stdout)
    stream: Stream = "stderr" if stderr else "stdout"
    (job,) = client.statuses([job_id])
    for each in [job_id] if job.tasks is None else _tasks_with_output(client, job_id, stream, follow):
        for piece in client.output(each, stream, follow=follow):
            screen.write(piece)


def _tasks_with_output(client: Client, array_id: str, stream: Stream, follow: bool) -> Iterator[str]:
    """Yield the ids of the array's tasks, without those that are known to have nothing to show."""
    for task, listing in client.task_files(array_id, client.tasks(array_id).numbers()):
        name = getattr(task, stream)
        is_empty = task.started_at is None and task.exit_code is None
        if name and task.has_directory and task.state in ENDED and isinstance(listing, FileList):
            is_empty = not any(file.path == name and file.size for file in listing.files)
        if not is_empty or (follow and task.state not in ENDED):
            yield task.id
