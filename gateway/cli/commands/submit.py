"""`gridgate submit`."""

from typing import Any

import click
import msgspec

from gateway.cli.failures import Command
from gateway.cli.job_options import JOB_CONTEXT, JobOptions, job_options
from gateway.cli.terminal import json_option, note, print_json


@click.command(cls=Command, context_settings=JOB_CONTEXT)
@job_options
@click.option("--key", metavar="TEXT", help="Makes a repeat harmless: the same key gives the same job.")
@json_option
def command(key: str | None, as_json: bool, **given: Any) -> None:
    """Start a job and print its id. The gateway keeps its files until you remove it.

    \b
    gridgate submit --memory 4G --time 2h -i data -- ./analyse data
    gridgate submit --array 1-200%10 -o 'out/{task}.txt' -- ./simulate {task}
    gridgate submit --after 5d41 --input-from 5d41:out -- ./summarise out
    gridgate submit --file sweep.sub
    echo '&(executable=/bin/date)' | gridgate submit --file -

    With --collector the id ends in @HOST:PORT, which tells the other commands where the job went.
    """
    options = JobOptions(**given)
    requests = options.requests(key)
    placed = options.submit(requests)
    if as_json:
        print_json([msgspec.structs.asdict(job) | {"ce": client.address.url} for client, job, _ in placed])
    else:
        options.print_ids(placed)
    if log := requests[0].log:
        note(f"{log} is written by `gridgate get`, once a job has ended; `gridgate wait` waits for that")
