"""`gridgate info`."""

import os
import time
from pathlib import Path

import click
from rich.console import Console

from gateway.cli.failures import Command
from gateway.cli.job_names import completing
from gateway.cli.pool_sources import pool_options, read_pool
from gateway.client.address import GATEWAY_VARIABLE
from gateway.client.pool_summary import fetch_summary
from infoprovider.formats.catalog import FORMATS
from infoprovider.formats.commands import CLIENTS
from infoprovider.formats.table import print_summary


@click.command(cls=Command)
@pool_options
@click.option(
    "--ce",
    metavar="URL",
    shell_complete=completing("site"),
    help="Ask a gateway: https://HOST:PORT, or its name in sites.toml.",
)
@click.option("--format", "format_name", type=click.Choice(list(FORMATS), case_sensitive=False), default="table")
@click.option(
    "--client",
    type=click.Choice(list(CLIENTS), case_sensitive=False),
    default="gridgate",
    help="Show this client's commands in the table.",
)
def command(
    ads: Path | None, ce: str | None, pool: str | None, config: Path | None, format_name: str, client: str
) -> None:
    """Show the command that reaches each platform, and what the pool is made of.

    With no option, it asks the gateway in GRIDGATE_CE, or else this machine's HTCondor pool or Slurm cluster.
    """
    if sum(map(bool, (ads, ce, pool))) > 1:
        raise click.UsageError("give only one of --ads, --ce and --pool")
    if ce and config:
        raise click.UsageError("--config does not apply to --ce: a gateway has its own settings")
    if not (ads or ce or pool or config):
        ce = os.environ.get(GATEWAY_VARIABLE)
    has_gateway = bool(ce or config)
    if client != "gridgate" and not has_gateway:
        raise click.UsageError(f"the commands for {client} need a gateway's address: give --ce or --config")
    summary = fetch_summary(ce) if ce else read_pool(ads, pool, config)
    if format_name == "table":
        print_summary(Console(), summary, time.time(), client=client, has_gateway=has_gateway)
    else:
        click.echo(FORMATS[format_name].render(summary, time.time()), nl=False)
