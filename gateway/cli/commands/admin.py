"""`gridgate admin`."""

import time
from typing import Any

import click
import msgspec

from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.cli.terminal import clock, json_option, print_fields, print_json, print_table
from gateway.config import Config
from gateway.server import admin_messages


@click.group()
def command() -> None:
    """Manage the running gateway, as root or as its own account."""


command.command_class = Command


@command.command()
@config_option(required=True)
@click.option("--identity", help="Only the jobs of this certificate subject or token holder.")
@click.option("--all", "ended_too", is_flag=True, help="Also those that have ended.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=200, show_default=True, help="How many to list.")
@json_option
def jobs(config: Config, identity: str | None, ended_too: bool, limit: int, as_json: bool) -> None:
    """List everyone's jobs."""
    _print_rows(_ask_server(config, admin_messages.ListJobs(identity, not ended_too, limit)), as_json)


@command.command()
@config_option(required=True)
@click.argument("job_id", metavar="JOB")
@json_option
def show(config: Config, job_id: str, as_json: bool) -> None:
    """Show a job: its request, where it is, and why."""
    (job,) = _ask_server(config, admin_messages.ShowJob(job_id))
    if as_json:
        print_json(job)
    else:
        print_fields(_for_people(job))


@command.command()
@config_option(required=True)
@click.argument("job_ids", metavar="JOB...", nargs=-1, required=True)
@click.option(
    "--force", is_flag=True, help="Record a job's end even if it cannot be reached, as when its account is gone."
)
def cancel(config: Config, job_ids: tuple[str, ...], force: bool) -> None:
    """Cancel jobs. Their owners are told that the admin cancelled them."""
    for job_id in job_ids:
        (job,) = _ask_server(config, admin_messages.CancelJob(job_id, force))
        click.echo(f"{job_id}: {job['state']}")


@command.command()
@config_option(required=True)
@click.option("--undo", is_flag=True, help="Take new jobs again.")
def drain(config: Config, undo: bool) -> None:
    """Refuse new jobs, and let the others finish."""
    (site,) = _ask_server(config, admin_messages.Drain(not undo))
    click.echo(f"The site is {'draining' if site['draining'] else 'open'}. Unfinished jobs: {site['unfinished']}.")


@command.command()
@config_option(required=True)
@click.option("--days", type=click.FloatRange(0), help="Only the jobs of this many recent days. Default: all.")
@json_option
def usage(config: Config, days: float | None, as_json: bool) -> None:
    """Show the jobs and time of each identity."""
    since = 0 if days is None else time.time() - days * 86400
    _print_rows(_ask_server(config, admin_messages.ShowUsage(since)), as_json)


def _ask_server(config: Config, request: admin_messages.AnyAdminCommand) -> list[dict[str, Any]]:
    """Send a command to the running server, and return the rows of its reply."""
    try:
        with admin_messages.connect(config) as connection:
            connection.sendall(msgspec.json.encode(request) + b"\n")
            answer = msgspec.json.decode(connection.makefile("rb").readline(), type=admin_messages.AdminReply)
    except PermissionError:
        raise click.ClickException("only root and the gateway's own account may do this") from None
    except (OSError, msgspec.DecodeError):
        raise click.ClickException(f"no gateway is running on {config.gateway.state_dir}") from None
    if answer.error:
        raise click.ClickException(answer.error)
    return answer.rows


def _print_rows(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(_for_people(rows[0])), (list(_for_people(row).values()) for row in rows))
    else:
        click.echo("No jobs.")


def _for_people(row: dict[str, Any]) -> dict[str, object]:
    """Return a row with readable headings, times and numbers."""
    cells = {}
    for name, value in row.items():
        if name.endswith("_at"):
            value = clock(value)
        elif isinstance(value, float):
            value = round(value)
        cells[name.removesuffix("_at").replace("_", " ").capitalize()] = value
    return cells
