"""`gridgate get`."""

import sys
from pathlib import Path

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import ce_option, find_job, job_argument
from gateway.cli.terminal import STATUS_LINE, bar, json_option, note, print_json
from gateway.client import Cause, JobError, Order
from gateway.client.results import Collector, results_besides
from gateway.client.tasks import ENDED_TASKS, count
from infoprovider.support.quoting import printable
from jobmanagers.states import ENDED


@click.command(cls=Command)
@job_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@ce_option
@click.option("--to", "folder", type=click.Path(file_okay=False, path_type=Path), help="Put the files in this folder.")
@click.option("--inputs", is_flag=True, help="Also fetch the inputs that the job has not changed.")
@click.option("--remove", is_flag=True, help="Then remove the job from the gateway, if all its results are here.")
@click.option("--discard", is_flag=True, help="With --remove: also if some results are not fetched.")
@json_option
def command(
    name: str,
    paths: tuple[str, ...],
    ce: str | None,
    folder: Path | None,
    inputs: bool,
    remove: bool,
    discard: bool,
    as_json: bool,
) -> None:
    """Fetch a job's results as `run` would have, or only some paths, and list what was written.

    \b
    gridgate get --remove 5d41
    gridgate get --to . 5d41 result.txt plots
    gridgate get 5d41.17

    Outputs go where the request said, if it was made on this machine. Other files go into job-ID, and replace nothing.
    For an array it fetches the tasks that have ended. Files that are already here are not fetched again.
    """
    if discard and not remove:
        raise click.UsageError("--discard goes with --remove")
    client, job_id = find_job(ce, name)
    (job,) = client.statuses([job_id])
    if not job.has_directory:
        raise JobError(Cause.UNUSABLE_FILE, "the job has no directory of its own, so its files cannot be reached")
    if job.state not in ENDED:
        if remove:
            raise JobError(Cause.WRONG_STATE, f"job {job_id} is still {job.state}; first `gridgate wait` for it")
        so_far = f"only {count(job, *ENDED_TASKS)} of its {count(job)} tasks are fetched"
        note(f"job {job_id} is still {job.state}, so {so_far if job.tasks else 'its files may not be whole'}")
    collector = Collector(client, job, to=folder, only=paths, inputs=inputs, streams=True)
    try:
        collector.add_all(_show_progress)
    finally:
        STATUS_LINE.clear()
    files = collector.finish()
    # One job's files are always listed. An array's are too many to list again.
    unlisted = set(files.unchanged if job.tasks else ())
    written = [str(each) for each in (*files.asked, *files.others) if each not in unlisted]
    if unlisted:
        note(f"{len(unlisted)} of the files were already here")
    if as_json:
        print_json(written)
    elif written:
        click.echo("\n".join(map(printable, written)))
    if not remove:
        return
    if not discard:
        unfetched = [each.path for each in files.skipped]
        if collector.left_out:
            unfetched.append(collector.left_out)
        elif paths and not job.tasks:
            unfetched += results_besides(client, job_id, paths)
        if unfetched:
            problem = f"job {job_id} stays at the gateway, because {unfetched[0][:200]} is not fetched"
            raise JobError(Cause.WRONG_STATE, f"{problem}; add --discard to remove it all the same")
    client.control(Order.CLEAN, job_id)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty() and done % (1 + total // 200) == 0:
        STATUS_LINE.show(f"{bar(done, total)} {done}/{total} tasks fetched")
