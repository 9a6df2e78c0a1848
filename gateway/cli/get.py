"""`gridgate get`."""

from pathlib import Path

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.terminal import json_option, note, print_json
from gateway.client import Cause, JobError, Order, download_all
from gateway.client.results import job_folder
from infoprovider.quoting import printable
from jobmanagers.states import ENDED


@click.command(cls=Command)
@job_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@ce_option
@click.option("--to", "folder", type=click.Path(file_okay=False, path_type=Path), help="Default: job-ID.")
@click.option("--remove", is_flag=True, help="Then remove the job and its files from the gateway.")
@json_option
def command(
    name: str, paths: tuple[str, ...], ce: str | None, folder: Path | None, remove: bool, as_json: bool
) -> None:
    """Fetch a job's directory, or only some paths in it, and list what was written.

    \b
    gridgate get --remove 5d41
    gridgate get --to . 5d41 result.txt plots
    """
    client, job_id = find_job(ce, name)
    if (state := client.status(job_id).state) not in ENDED:
        if remove:
            raise JobError(Cause.WRONG_STATE, f"job {job_id} is still {state}; first `gridgate wait` for it")
        note(f"job {job_id} is still {state}, so its files may not be whole")
    written = [str(each) for each in download_all(client, job_id, folder or job_folder(job_id), paths)]
    if remove:
        client.control(Order.CLEAN, job_id)
    if as_json:
        print_json(written)
    elif written:
        click.echo("\n".join(map(printable, written)))
