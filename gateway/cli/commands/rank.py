"""`gridgate rank`."""

from pathlib import Path

import click

from gateway.cli.failures import Command
from gateway.cli.pool_sources import pool_options, read_pool
from jobmanagers.condor.placement.negotiator import negotiator_settings


@click.command(cls=Command)
@pool_options
def command(ads: Path | None, pool: str | None, config: Path | None) -> None:
    """Print negotiator settings that keep local users' small jobs off scarce machines.

    With no option, it asks the pool that HTCondor's configuration names.
    """
    if ads and pool:
        raise click.UsageError("give only one of --ads and --pool")
    summary = read_pool(ads, pool, config)
    if not (summary.machines and summary.classes):
        raise click.ClickException("there are no HTCondor machines to work the settings out from")
    click.echo(negotiator_settings(summary.classes), nl=False)
