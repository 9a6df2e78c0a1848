"""`gridgate rsl`."""

import json
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import BinaryIO

import click
from click.core import ParameterSource
from msgspec import structs

from gateway.cli.failures import Command
from gateway.cli.site_config import config_option, use_htcondor
from gateway.config import Config
from gateway.languages.rsl import parser
from gateway.languages.rsl.request import read_request, restart_target
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.rsl.tree import Boolean, Specification, as_json
from gateway.model.ids import contact_path
from gateway.model.request import JobRequest
from gateway.security.accounts import own_account
from gateway.server.jobs.context import job_context
from gateway.server.jobs.queues import Routed, route
from gateway.settings.queues import QueueSettings
from infoprovider.aggregate.counting import Setup
from infoprovider.errors import PoolError
from infoprovider.model.platforms import local_head_node
from infoprovider.slurm.cluster import read_cluster
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory, PoolView
from jobmanagers.slurm.admission import place

EXAMPLE_ID = "0" * 16
_ON_HEAD_NODE = "# This job runs on the head node, and has no submit description.\n"
_Describer = Callable[[JobDescription], str]


@click.command(cls=Command)
@click.argument("file", type=click.File("rb"))
@click.option("--json", "as_tree", is_flag=True, help="Only parse it, and print the tree.")
@click.option("--submit", is_flag=True, help="Print its HTCondor submit description, or where Slurm would run it.")
@config_option(required=False)
def command(file: BinaryIO, as_tree: bool, submit: bool, config: Config) -> None:
    """Check the request in FILE, or with - on standard input.

    \b
    echo '&(executable=/bin/date)(platform=macos)' | gridgate rsl --submit -
    """
    # A site with no pool checks a request as a fork job. With --submit, or with no site named, a pool is assumed.
    site_named = click.get_current_context().get_parameter_source("config") is not ParameterSource.DEFAULT
    queues = config.queues
    if (submit and not config.slurm.config) or not site_named:
        queues = {"condor": QueueSettings(manager="condor")} | queues
    try:
        tree = parser.parse(parser.decode(file.read(parser.MAX_SIZE + 1)))
        if as_tree:
            click.echo(json.dumps(as_json(tree)))
            return
        jobs = tree.terms if isinstance(tree, Boolean) and tree.operator == "+" and tree.terms else (tree,)
        if jobs == (tree,) and restart_target(tree):
            example_request(parser.parse("&(executable=job)"), config, tree)
            prefix = "# " if submit else ""
            click.echo(f"{prefix}{file.name}: ok, as a restart of a job that the gateway still has")
            return
        descriptions = _descriptions([_routed(job, config, queues) for job in jobs], config, submit)
    except JobError as error:
        raise click.ClickException(f"{file.name}: {error}") from None
    if submit:
        click.echo("\n".join(descriptions), nl=False)
    elif jobs == (tree,):
        click.echo(f"{file.name}: ok")
    else:
        click.echo(f"{file.name}: ok, if each of its jobs is submitted by itself")


def example_request(tree: Specification, config: Config, *amendments: Specification) -> JobRequest:
    """Read a request as the gateway would if the current user sent it with globusrun."""
    contact = f"https://{config.gateway.hostname}:{config.gateway.contact_ports[0]}{contact_path(EXAMPLE_ID)}"
    symbols = gram_symbols(config, "/CN=host", "/CN=you", EXAMPLE_ID, contact)
    symbols["GLOBUSRUN_GASS_URL"] = "https://localhost"
    return read_request([tree, *amendments], job_context(EXAMPLE_ID, own_account(), config), symbols)


def _routed(tree: Specification, config: Config, queues: dict[str, QueueSettings]) -> Routed:
    """Read a request, and apply the rules of its queue, or of the first queue if it names none."""
    request = example_request(tree, config)
    queue = queues.get(request.queue or "") or next(iter(queues.values()))
    backends = {name: backend for name, backend in config.all_backends().items() if name in queues}
    return route(request, queue.manager, structs.replace(config, queues=queues), backends)


def _descriptions(jobs: list[Routed], config: Config, needed: bool) -> list[str]:
    """Return what each job's batch system would be given. Working that out is also the last check of the request."""
    describers: dict[str, _Describer] = {"fork": lambda _: _ON_HEAD_NODE}
    managers = {job.manager for job in jobs}
    if "condor" in managers:
        describers["condor"] = _condor_describer(config, needed)
    if "slurm" in managers:
        describers["slurm"] = _slurm_describer(config)
    return [describers[job.manager](job.request.description) for job in jobs]


def _note_unreachable(error: PoolError) -> None:
    """The gateway also accepts a job when it cannot reach the pool."""
    click.echo(f"The request is not compared with the pool's machines: {error}", err=True)


def _slurm_describer(config: Config) -> _Describer:
    try:
        cluster = read_cluster(config.slurm)
    except PoolError as error:
        _note_unreachable(error)
        return lambda _: "# This job goes to Slurm.\n"

    def describe(job: JobDescription) -> str:
        target = place(job, None, cluster, config.slurm)
        nodes = "".join(f"# {platform.name}: {names}\n" for platform, names in target.platforms.items())
        return f"# This job goes to Slurm's partition {' or '.join(target.partitions)}, and may run on:\n{nodes}"

    return describe


def _condor_describer(config: Config, needed: bool) -> _Describer:
    """Without HTCondor's bindings a job has no description, which is an error if that is `needed`."""
    if not find_spec("htcondor2"):
        if needed:
            raise click.ClickException("--submit needs the htcondor package, which exists for Linux alone")
        return lambda _: ""
    use_htcondor(config)
    from infoprovider.condor.collector import condor_head_node, survey
    from jobmanagers.condor.admission import Admission
    from jobmanagers.condor.schedd.config import UNKNOWN_SCHEDD, read_schedd_config
    from jobmanagers.condor.submit.description import submit_description

    pool, head_node, schedd = PoolView(), local_head_node(), UNKNOWN_SCHEDD
    if config.condor.config:
        schedd = read_schedd_config()
        try:
            head_node = condor_head_node()
            pool = PoolMemory(0).view(
                survey(Setup(config.site().served_by("condor"), config.info, config.condor.overrides))
            )
        except PoolError as error:
            _note_unreachable(error)
    admission = Admission(config.condor, config.info.software, head_node, own_account().name, lambda: pool, schedd)

    def describe(job: JobDescription) -> str:
        plan = admission.check(job, time.time(), files_ready=False)
        return submit_description(EXAMPLE_ID, job, plan, f"{job.spool}.log")

    return describe
