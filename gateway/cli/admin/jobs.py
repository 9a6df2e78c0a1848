"""Listing, showing and cancelling jobs."""

import click

from gateway.cli.admin.options import filter_options, limit_option, newest
from gateway.cli.admin.printing import print_rows, trace_fields
from gateway.cli.admin.server import ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.cli.terminal import clock, json_option, print_fields, print_json
from gateway.config import Config
from gateway.server.admin_messages import CancelJob, CancelJobs, Extent, FindJobs, JobFilter, ShowJob
from jobmanagers.states import ENDED

_COLUMNS = ("id", "identity", "account", "queue", "state", "submitted_at", "exit_code", "vo", "batch_id")


@click.command(cls=Command)
@config_option(required=True)
@filter_options
@click.option("--all", "ended_too", is_flag=True, help="Also those that have ended.")
@limit_option
@json_option
def jobs(config: Config, wanted: JobFilter, ended_too: bool, limit: int, as_json: bool) -> None:
    """List everyone's jobs, or those that match all the options."""
    extent = Extent.IN_STORE if ended_too or wanted.state in ENDED else Extent.UNFINISHED
    traces = newest(ask_server(config, FindJobs(wanted, extent, limit + 1)), limit)
    columns = (*_COLUMNS, "schedd") if config.condor.schedds else _COLUMNS
    print_rows([{name: trace[name] for name in columns} for trace in traces], as_json)


@click.command(cls=Command)
@config_option(required=True)
@click.argument("job_id", metavar="JOB")
@json_option
def show(config: Config, job_id: str, as_json: bool) -> None:
    """Show a job: its request, where it is, and why.

    JOB is the gateway's id or the batch system's. For a job that has been cleaned, use `trace`.
    """
    (job,) = ask_server(config, ShowJob(job_id))
    if as_json:
        print_json(job)
    else:
        print_fields(trace_fields(job | {"reason": None}, clock))  # `why` says the same.


@click.command(cls=Command)
@config_option(required=True)
@click.argument("job_ids", metavar="[JOB]...", nargs=-1)
@filter_options
@click.option(
    "--force", is_flag=True, help="Record a job's end even if it cannot be reached, as when its account is gone."
)
def cancel(config: Config, job_ids: tuple[str, ...], wanted: JobFilter, force: bool) -> None:
    """Cancel the named jobs, or all that match the options.

    `jobs` with the same options lists them. Their owners are told that the admin cancelled them.
    """
    if bool(job_ids) == (wanted != JobFilter()):
        raise click.UsageError("either name the jobs, or choose them with options such as --identity")
    commands: list[CancelJob | CancelJobs] = [CancelJob(job_id, force) for job_id in job_ids]
    for command in commands or [CancelJobs(wanted, force)]:
        cancelled = ask_server(config, command)
        click.echo("\n".join(f"{job['id']}: {job['state']}" for job in cancelled) or "No jobs.")
