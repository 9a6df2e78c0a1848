"""`gridgate serve`."""

import click

from gateway.cli.site_config import config_option
from gateway.config import Config, ConfigError
from gateway.launcher.launcher import LauncherProcess


@click.command()
@config_option(required=True)
def command(config: Config) -> None:
    """Run the gateway in the foreground.

    It logs to standard error. SIGTERM or Ctrl-C stops it; jobs keep running, and the next start finds them.
    """
    try:
        raise SystemExit(LauncherProcess(config).run())
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
