"""`gridgate wait`."""

import sys
import time
from contextlib import suppress

import click

from gateway.cli.failures import WaitingCommand
from gateway.cli.job_names import ask_gateways, ce_option, find_records, jobs_argument
from gateway.cli.job_reports import exit_code, print_jobs
from gateway.cli.quantities import DURATION
from gateway.cli.task_reports import TaskProgress
from gateway.cli.terminal import STATUS_LINE, json_option, note, print_json
from gateway.client import Client, JobRecord
from jobmanagers.states import ENDED

_TIMED_OUT = 124  # as with `timeout`
_PROGRESS_SECONDS = 1


@click.command(cls=WaitingCommand)
@jobs_argument
@ce_option
@click.option("--timeout", type=DURATION, help=f"Give up after so long, with exit code {_TIMED_OUT}.")
@json_option
def command(names: tuple[str, ...], ce: str | None, timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to end, and exit with the code of the first that did not succeed. Ctrl-C leaves them running.

    \b
    gridgate wait 5d41 && gridgate get 5d41
    gridgate wait --timeout 2h $(gridgate submit --file sweep.sub)

    For an array it shows the progress, and at the end names the tasks that failed.
    """
    end = time.monotonic() + (timeout or float("inf"))
    named = find_records(ce, names)
    try:
        for client, job in named:
            if job.tasks is not None:
                _show_progress(client, job, end)
        jobs = [(client, job.id) for client, job in named]
        ended = ask_gateways(jobs, lambda client, ids: client.wait_all(ids, end - time.monotonic()))
    except TimeoutError as error:
        note(str(error))
        sys.exit(_TIMED_OUT)
    show = print_json if as_json else print_jobs
    show([job for _, job in ended])
    sys.exit(exit_code(ended))


def _show_progress(client: Client, array: JobRecord, end: float) -> None:
    """Show how far an array has got, until it has ended or the time is up."""
    progress = TaskProgress()
    try:
        while array.state not in ENDED and (seconds := min(end - time.monotonic(), _PROGRESS_SECONDS)) > 0:
            progress.show(array)
            with suppress(TimeoutError):
                client.wait(array.id, seconds)
            (array,) = client.statuses([array.id])
    finally:
        STATUS_LINE.clear()
