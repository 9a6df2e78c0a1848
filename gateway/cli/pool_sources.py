"""Reading a pool from a dump, a collector or a site's settings. Each source imports only what it needs."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from gateway.cli.site_config import FILE, load_config
from infoprovider.aggregate.counting import Setup, summarise, summarise_without_pool
from infoprovider.aggregate.merging import merged
from infoprovider.condor.dumps import parse_dump
from infoprovider.errors import PoolError
from infoprovider.model.platforms import HeadNode, local_head_node
from infoprovider.model.site import Site
from infoprovider.model.slots import Slots
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, PoolSummary, ServingState
from infoprovider.settings import InfoSettings
from infoprovider.slurm.jobs import with_jobs
from infoprovider.slurm.nodes import is_node_listing
from infoprovider.slurm.settings import ClusterSettings
from infoprovider.slurm.source import local_cluster
from infoprovider.slurm.summary import summarise_saved
from infoprovider.slurm.summary import survey as survey_cluster
from jobmanagers.condor.settings import CondorSettings

_Reader = Callable[[Setup], tuple[PoolSummary, bool]]  # The flag says whether the job queue answered too.


def pool_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that `read_pool` takes."""
    ads = click.option(
        "--ads", type=FILE, help="Read a saved `condor_status -long`, `-json` or `-xml`, or `scontrol show nodes`."
    )
    pool = click.option("--pool", metavar="COLLECTOR", help="Ask this collector, as HOST[:PORT][,...].")
    config = click.option("--config", type=FILE, help="Use the pool and the settings of this gridgate.toml.")
    return ads(pool(config(command)))


def read_pool(ads: Path | None, pool: str | None, config_file: Path | None) -> PoolSummary:
    """Summarise the pool in a dump, at a collector, or else the batch systems of the settings or of this machine."""
    config = load_config(config_file) if config_file else None
    site, info = (config.site(), config.info) if config else (Site(socket.gethostname()), InfoSettings())
    condor = config.condor if config else CondorSettings()
    condor_setup = Setup(site.served_by("condor"), info, condor.overrides)
    slurm_setup = Setup(site.served_by("slurm"), info, manager="slurm")
    if condor.config:
        os.environ["CONDOR_CONFIG"] = str(condor.config)  # The bindings read it when they are imported.
    if ads:
        try:
            data, saved_at = ads.read_bytes(), ads.stat().st_mtime
            if text := _saved_nodes(data):
                return summarise_saved(text, config.slurm if config else ClusterSettings(), slurm_setup, saved_at)
            slots = parse_dump(data, info, condor.overrides.requirements)
        except OSError as error:
            raise PoolError(f"{ads}: {error.strerror}") from None
        except PoolError as error:
            raise PoolError(f"{ads}: {error}") from None
        return summarise(slots, _head_node(condor.config), condor_setup, saved_at)
    if pool:
        return _ask_collector(condor_setup, pool)
    if config is None:
        cluster = local_cluster()
        if cluster and not load_config(None).condor.config:
            return _ask_slurm(slurm_setup, cluster)[0]
        return _ask_collector(condor_setup, None)
    readers: list[tuple[Setup, _Reader]] = []
    if condor.config:
        readers.append((condor_setup, partial(_ask_own_pool, condor=condor)))
    if config.slurm.config:
        readers.append((slurm_setup, partial(_ask_slurm, cluster=config.slurm)))
    summary, unreachable = _read_all(readers, Setup(site, info))
    # This is the site itself, so its state counts too.
    is_draining = os.path.exists(config.gateway.own_dir / "draining")
    return SiteStatus(ServingState.DRAINING if is_draining else summary.serving_state, unreachable).applied_to(summary)


def _read_all(readers: list[tuple[Setup, _Reader]], whole: Setup) -> tuple[PoolSummary, tuple[Daemon, ...]]:
    """Return the site's summary, and the daemons that do not answer. Raises `PoolError` if no batch system does."""
    if not readers:
        return summarise_without_pool(local_head_node(), whole, time.time()), ()
    pools, unreachable, errors = [], [], []
    for setup, read in readers:
        try:
            pool, has_answered = read(setup)
            if not has_answered:
                unreachable.append(pool.kind.holds_jobs)
        except PoolError as error:
            errors.append(str(error))
            pool = summarise(Slots([]), local_head_node(), setup, time.time())
            unreachable.append(pool.kind.lists_machines)
        pools.append(pool)
    if len(errors) == len(readers):
        raise PoolError("; ".join(errors))
    for message in errors:
        click.echo(message, err=True)
    return merged(pools, whole.site), tuple(unreachable)


def _saved_nodes(data: bytes) -> str | None:
    """Return the text if it is the output of `scontrol show nodes`."""
    text = data.decode(json.detect_encoding(data), errors="replace").lstrip()
    return text.replace("\r\n", "\n") if is_node_listing(text) else None


def _ask_slurm(setup: Setup, cluster: ClusterSettings) -> tuple[PoolSummary, bool]:
    try:
        summary = survey_cluster(cluster, setup)
    except PoolError as error:
        raise PoolError(f"cannot read the Slurm cluster of {cluster.config}: {error}") from None
    with suppress(PoolError):
        return with_jobs(summary, cluster), True
    return summary, False


def _ask_own_pool(setup: Setup, condor: CondorSettings) -> tuple[PoolSummary, bool]:
    summary = _ask_collector(setup, None, condor.address_files.values())
    return summary, summary.jobs.waiting is not None


def _head_node(condor_config: Path | None) -> HeadNode:
    if not condor_config:
        return local_head_node()
    from infoprovider.condor.collector import condor_head_node

    return condor_head_node()


def _ask_collector(setup: Setup, pool: str | None, address_files: Iterable[str] = ("",)) -> PoolSummary:
    if not find_spec("htcondor2"):
        raise PoolError("asking a collector needs the htcondor package, which is for Linux alone; try --ce or --ads")
    from infoprovider.condor.collector import survey
    from infoprovider.condor.waiting import with_waiting_jobs

    summary = survey(setup, pool)
    # This host's schedd knows nothing about another pool, and the host may have no schedd.
    if not pool:
        with suppress(PoolError):
            return with_waiting_jobs(summary, setup.settings.timeout_seconds, address_files)
    return summary
