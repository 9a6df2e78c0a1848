"""`gridgate admin`."""

import json
import time
from datetime import datetime
from typing import Any

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gateway.admin import messages
from gateway.cli.options import config_option
from gateway.config import Config
from infoprovider.quoting import printable

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def command() -> None:
    """Look after the running gateway, as root or as its own account."""


@command.command()
@config_option(required=True)
@click.option("--identity", help="Only this certificate subject's or token holder's.")
@click.option("--all", "ended_too", is_flag=True, help="Also those that have ended.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=200, show_default=True, help="The newest so many.")
@_json_option
def jobs(config: Config, identity: str | None, ended_too: bool, limit: int, as_json: bool) -> None:
    """List everyone's jobs."""
    _print_rows(_order(config, messages.ListJobs(identity, not ended_too, limit)), as_json)


@command.command()
@config_option(required=True)
@click.argument("job_id", metavar="JOB")
@_json_option
def show(config: Config, job_id: str, as_json: bool) -> None:
    """Show a job: its request, where it is, and why."""
    (job,) = _order(config, messages.ShowJob(job_id))
    if as_json:
        click.echo(json.dumps(job))
        return
    table = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 2))
    for name, value in job.items():
        if value not in (None, ""):
            table.add_row(_title(name), _cell(name, value))
    Console().print(table)


@command.command()
@config_option(required=True)
@click.argument("job_ids", metavar="JOB...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Record its end even if it is out of reach, as when its account is gone.")
def cancel(config: Config, job_ids: tuple[str, ...], force: bool) -> None:
    """Cancel jobs. Their owners are told that the admin did."""
    for job_id in job_ids:
        (job,) = _order(config, messages.CancelJob(job_id, force))
        click.echo(f"{job_id}: {job['state']}")


@command.command()
@config_option(required=True)
@click.option("--undo", is_flag=True, help="Take new jobs again.")
def drain(config: Config, undo: bool) -> None:
    """Refuse new jobs, and let the others finish."""
    (site,) = _order(config, messages.Drain(not undo))
    click.echo(f"The site is {'draining' if site['draining'] else 'open'}. Unfinished jobs: {site['unfinished']}.")


@command.command()
@config_option(required=True)
@click.option(
    "--days", type=click.FloatRange(0), help="Only jobs of the last so many days. Default: all that are kept."
)
@_json_option
def usage(config: Config, days: float | None, as_json: bool) -> None:
    """Show the jobs and time of each identity."""
    _print_rows(_order(config, messages.ShowUsage(0 if days is None else time.time() - days * 86400)), as_json)


def _order(config: Config, order: messages.AnyOrder) -> list[dict[str, Any]]:
    try:
        with messages.connect(config) as connection:
            connection.sendall(msgspec.json.encode(order) + b"\n")
            answer = msgspec.json.decode(connection.makefile("rb").readline(), type=messages.Answer)
    except PermissionError:
        raise click.ClickException("only root and the gateway's own account may do this") from None
    except (OSError, msgspec.DecodeError):
        raise click.ClickException(f"no gateway is running on {config.gateway.state_dir}") from None
    if answer.error:
        raise click.ClickException(answer.error)
    return answer.rows


def _print_rows(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json or not rows:
        click.echo(json.dumps(rows) if as_json else "No jobs.")
        return
    table = Table(
        *(Column(_title(name), overflow="fold", no_wrap=name == "id") for name in rows[0]), box=box.SIMPLE_HEAD
    )
    for row in rows:
        table.add_row(*(_cell(name, value) for name, value in row.items()))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def _title(name: str) -> str:
    return name.removesuffix("_at").replace("_", " ").capitalize()


def _cell(name: str, value: Any) -> Text:
    if name.endswith("_at"):
        return Text(f"{datetime.fromtimestamp(value):%F %T}")
    text = f"{value:.0f}" if isinstance(value, float) else "" if value is None else str(value)
    return Text("\n".join(map(printable, text.split("\n"))))
