"""Showing the site's health, reloading its settings, draining it, and backing it up."""

import sqlite3
from pathlib import Path

import click

from gateway.cli.admin.server import NOT_ALLOWED, Row, ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import FILE, config_option
from gateway.cli.terminal import clock, print_json
from gateway.config import Config
from gateway.server.admin_messages import Drain, Reload, ShowHealth
from gateway.server.backup import back_up, store_path
from infoprovider.support.quoting import printable

_NAMES_SHOWN = 10


@click.command(cls=Command)
@config_option(required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every account and job.")
def health(config: Config, as_json: bool) -> None:
    """Say what keeps jobs from moving. The exit code is 1 if anything does."""
    problems = ask_server(config, ShowHealth())
    if as_json:
        print_json(problems)
    else:
        click.echo("\n".join(map(_problem_text, problems)) or "Nothing is stuck.")
    if problems:
        raise SystemExit(1)


@click.command(cls=Command)
def alerts() -> None:
    """Print alert rules for Prometheus."""
    click.echo(Path(__file__).with_name("alerts.yml").read_text(), nl=False)


def _problem_text(problem: Row) -> str:
    lines = [f"{problem['kind']}, since {clock(problem['began_at'])}: {problem['summary']}", problem["details"]]
    for title in ("accounts", "jobs"):
        if names := problem[title]:
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"{title}: {' '.join(names[:_NAMES_SHOWN])}{more}")
    return "\n  ".join(printable(line) for line in lines if line)


@click.command(cls=Command)
@config_option(required=True)
def reload(config: Config) -> None:
    """Apply the settings file as it is now. If it is faulty, the gateway keeps its old settings."""
    (result,) = ask_server(config, Reload())
    changed = ", ".join(f"[{table}]" for table in result["changed"])
    click.echo(f"Reloaded, with changes in {changed}." if changed else "Reloaded. The settings have not changed.")


@click.command(cls=Command)
@config_option(required=True)
@click.option("--undo", is_flag=True, help="Take new jobs again.")
def drain(config: Config, undo: bool) -> None:
    """Refuse new jobs, and let the others finish."""
    (site,) = ask_server(config, Drain(not undo))
    click.echo(f"The site is {'draining' if site['draining'] else 'open'}. Unfinished jobs: {site['unfinished']}.")


@click.command(cls=Command)
@config_option(required=True)
@click.argument("file", type=FILE)
def backup(config: Config, file: Path) -> None:
    """Copy the store of jobs, usage and traces to FILE.

    The gateway may be running or stopped. The copy holds users' proxies, so keep it secret.
    """
    try:
        store_path(config).stat()  # SQLite would make a missing store, and does not say why it cannot open one.
    except PermissionError:
        raise click.ClickException(NOT_ALLOWED) from None
    if file.resolve().parent == config.gateway.own_dir.resolve():
        raise click.UsageError(f"the copy must be outside {config.gateway.own_dir}")
    if file.exists() and not file.is_file():
        raise click.UsageError(f"{file} is not an ordinary file")
    try:
        back_up(config, file)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise click.ClickException(f"cannot copy {store_path(config)} to {file}: {error}") from None
    click.echo(f"Wrote {file}.")
