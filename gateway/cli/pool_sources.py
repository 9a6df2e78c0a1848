"""Reading a pool from a dump, a collector or a site's settings. Each source imports only what it needs."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click

from gateway.cli.site_config import FILE, load_config
from infoprovider.aggregate.counting import Setup, summarise, summarise_without_pool
from infoprovider.condor.dumps import read_dump
from infoprovider.errors import PoolError
from infoprovider.model.platforms import HeadNode, local_head_node
from infoprovider.model.site import Site
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, PoolSummary, ServingState


def pool_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that `read_pool` takes."""
    ads = click.option("--ads", type=FILE, help="Read a saved `condor_status -long`, `-json` or `-xml`.")
    pool = click.option("--pool", metavar="COLLECTOR", help="Ask this collector, as HOST[:PORT][,...].")
    config = click.option("--config", type=FILE, help="Use the pool and the settings of this gridgate.toml.")
    return ads(pool(config(command)))


def read_pool(ads: Path | None, pool: str | None, config_file: Path | None) -> PoolSummary:
    """Summarise the pool in a dump, at a collector, or else the one that the settings or HTCondor's name."""
    setup, condor_config, is_draining = Setup(Site(socket.gethostname())), None, False
    if config_file:
        config = load_config(config_file)
        setup, condor_config = Setup(config.site(), config.info, config.condor.overrides), config.condor.config
        is_draining = os.path.exists(config.gateway.own_dir / "draining")
    if condor_config:
        os.environ["CONDOR_CONFIG"] = str(condor_config)  # The bindings read it when they are imported.
    if ads:
        slots = read_dump(ads, setup.settings, setup.overrides.requirements)
        return summarise(slots, _head_node(condor_config), setup, ads.stat().st_mtime)
    if config_file and not condor_config and not pool:
        summary = summarise_without_pool(local_head_node(), setup, time.time())
    else:
        summary = _ask_collector(setup, pool)
    if config_file and not pool:
        # This is the site itself, so its state counts too.
        has_lost_schedd = condor_config is not None and summary.jobs.waiting is None
        state = ServingState.DRAINING if is_draining else summary.serving_state
        return SiteStatus(state, (Daemon.SCHEDD,) if has_lost_schedd else ()).applied_to(summary)
    return summary


def _head_node(condor_config: Path | None) -> HeadNode:
    if not condor_config:
        return local_head_node()
    from infoprovider.condor.collector import condor_head_node

    return condor_head_node()


def _ask_collector(setup: Setup, pool: str | None) -> PoolSummary:
    if not find_spec("htcondor2"):
        raise PoolError("asking a collector needs the htcondor package, which is for Linux alone; try --ce or --ads")
    from infoprovider.condor.collector import survey
    from infoprovider.condor.waiting import with_waiting_jobs

    summary = survey(setup, pool)
    # This host's schedd knows nothing about another pool, and the host may have no schedd.
    if not pool:
        with suppress(PoolError):
            return with_waiting_jobs(summary, setup.settings.timeout_seconds)
    return summary
