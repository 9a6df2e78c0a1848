"""`gridgate wait`."""

import sys
import time

import click

from gateway.cli.failures import WaitingCommand
from gateway.cli.job_names import by_gateway, ce_option, find_job, jobs_argument
from gateway.cli.job_options import DURATION
from gateway.cli.job_reports import exit_code, print_jobs
from gateway.cli.terminal import json_option, note, print_json

_TIMED_OUT = 124  # as with `timeout`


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
    """
    end = time.monotonic() + (timeout or float("inf"))
    groups = by_gateway(find_job(ce, name) for name in names)
    try:
        jobs = [job for client, ids in groups.items() for job in client.wait_all(ids, end - time.monotonic())]
    except TimeoutError as error:
        note(str(error))
        sys.exit(_TIMED_OUT)
    show = print_json if as_json else print_jobs
    show(jobs)
    sys.exit(exit_code(jobs))
