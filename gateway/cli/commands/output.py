"""`gridgate output`."""

import sys
from collections.abc import Iterator

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.terminal import Screen
from gateway.client import Client
from gateway.client.client import Stream
from gateway.client.transfers import FileInHand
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
    if job.tasks is None:
        pieces = client.output(job_id, stream, follow=follow)
    else:
        pieces = _of_tasks(client, job_id, stream, follow)
    for piece in pieces:
        screen.write(piece)


def _of_tasks(client: Client, array_id: str, stream: Stream, follow: bool) -> Iterator[bytes]:
    """Yield the output of each of an array's tasks in turn."""
    for task, listing in client.task_files(array_id, client.tasks(array_id).numbers()):
        name, has_ended = getattr(task, stream), task.state in ENDED
        if name and task.has_directory and has_ended and isinstance(listing, FileList):
            for file in listing.files:
                if file.path == name and file.size:
                    yield from [file.content] if isinstance(file, FileInHand) else client.output(task.id, stream)
        elif task.started_at or (follow and not has_ended):
            yield from client.output(task.id, stream, follow=follow)
