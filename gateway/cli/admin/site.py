"""Reloading the site's settings, draining it, and backing it up."""

import sqlite3
from pathlib import Path

import click

from gateway.cli.admin.server import NOT_ALLOWED, ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import FILE, config_option
from gateway.config import Config
from gateway.server.admin_messages import Drain, Reload
from gateway.server.backup import back_up, store_path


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
