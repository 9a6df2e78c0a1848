"""`gridgate serve`."""

from pathlib import Path

import click

from gateway.cli.site_config import FILE, SITE_FILE
from gateway.config import ConfigError
from gateway.launcher.launcher import LauncherProcess


@click.command()
@click.option("--config", "settings_file", type=FILE, default=SITE_FILE, show_default=True, help="The settings.")
def command(settings_file: Path) -> None:
    """Run the gateway in the foreground.

    It logs to standard error. SIGTERM or Ctrl-C stops it; jobs keep running, and the next start finds them.
    SIGHUP reloads the settings. SIGUSR2 restarts it with its ports open, as after an upgrade.
    """
    try:
        raise SystemExit(LauncherProcess(settings_file).run())
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
