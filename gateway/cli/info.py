"""`gridgate info`. Each source imports what it needs, so that asking a gateway loads neither a reactor nor HTCondor."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click
from rich.console import Console

from gateway.client.address import GATEWAY_VARIABLE
from gateway.client.pool_summary import fetch_summary
from infoprovider.counting import Setup, summarise, summarise_without_pool
from infoprovider.dumps import read_dump
from infoprovider.errors import PoolError
from infoprovider.formats.catalog import FORMATS
from infoprovider.formats.table import print_summary
from infoprovider.platforms import HeadNode, local_head_node
from infoprovider.site import Site
from infoprovider.summary import PoolSummary
from jobmanagers.faults import JobError

_FILE = click.Path(dir_okay=False, path_type=Path)


def pool_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command the arguments of `read_pool`."""
    ads = click.option("--ads", type=_FILE, help="Read a saved `condor_status -long`, `-json` or `-xml`.")
    pool = click.option("--pool", metavar="COLLECTOR", help="Ask this collector, as HOST[:PORT].")
    config = click.option("--config", type=_FILE, help="Use the pool and the settings of this gridgate.toml.")
    return ads(pool(config(command)))


@click.command()
@pool_options
@click.option("--ce", metavar="URL", help="Ask a gateway, such as https://ce.example.org:8443.")
@click.option("--format", "format_name", type=click.Choice(list(FORMATS), case_sensitive=False), default="table")
def command(ads: Path | None, ce: str | None, pool: str | None, config: Path | None, format_name: str) -> None:
    """Show what the pool is made of, and how to reach each platform.

    With no option, it asks the gateway in GRIDGATE_CE, or else the pool that HTCondor's configuration names.
    """
    if sum(map(bool, (ads, ce, pool))) > 1:
        raise click.UsageError("give only one of --ads, --ce and --pool")
    if ce and config:
        raise click.UsageError("--config does not apply to --ce: a gateway has its own settings")
    if not (ads or ce or pool or config):
        ce = os.environ.get(GATEWAY_VARIABLE)
    try:
        summary = fetch_summary(ce) if ce else read_pool(ads, pool, config)
    except (PoolError, JobError) as error:
        raise click.ClickException(str(error)) from error
    if format_name == "table":
        print_summary(Console(), summary, time.time())
    else:
        click.echo(FORMATS[format_name].render(summary, time.time()), nl=False)


def read_pool(ads: Path | None, pool: str | None, config_file: Path | None) -> PoolSummary:
    setup, condor_config = _configured(config_file) if config_file else (Setup(Site(socket.gethostname())), None)
    if condor_config:
        os.environ["CONDOR_CONFIG"] = str(condor_config)  # The bindings read it when they are imported.
    if ads:
        slots = read_dump(ads, setup.settings, setup.overrides.requirements)
        return summarise(slots, _head_node(condor_config), setup, ads.stat().st_mtime)
    if config_file and not condor_config and not pool:
        return summarise_without_pool(local_head_node(), setup, time.time())
    return _ask_collector(setup, pool)


def _configured(config_file: Path) -> tuple[Setup, Path | None]:
    from gateway.config import ConfigError, load

    try:
        config = load(config_file)
    except ConfigError as error:
        raise click.ClickException(str(error)) from error
    return Setup(config.site(), config.info, config.condor.overrides), config.condor.config


def _head_node(condor_config: Path | None) -> HeadNode:
    if not condor_config:
        return local_head_node()
    from infoprovider.collector import condor_head_node

    return condor_head_node()


def _ask_collector(setup: Setup, pool: str | None) -> PoolSummary:
    if not find_spec("htcondor2"):
        raise PoolError(
            "asking a collector needs the htcondor package, which exists for Linux alone; try --ce or --ads"
        )
    from infoprovider.collector import survey
    from infoprovider.waiting import with_waiting_jobs

    summary = survey(setup, pool)
    # This host's schedd has nothing to say of another pool, and a host may have none.
    if not pool:
        with suppress(PoolError):
            return with_waiting_jobs(summary, setup.settings.timeout_seconds)
    return summary
