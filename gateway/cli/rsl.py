"""`gridgate rsl`."""

import json
import time
from importlib.util import find_spec
from typing import BinaryIO

import click

from gateway.accounts import own_account
from gateway.cli.options import config_option, use_htcondor
from gateway.config import Config, QueueSettings
from gateway.gram.requests import contact_path, gram_symbols
from gateway.jobs.environment import surroundings
from gateway.jobs.queues import route
from gateway.jobs.request import JobRequest
from gateway.rsl import parser
from gateway.rsl.request import read_request
from gateway.rsl.tree import Boolean, Specification, as_json
from infoprovider.counting import Setup
from infoprovider.errors import PoolError
from infoprovider.platforms import local_head_node
from jobmanagers.condor.pool_view import PoolMemory, PoolView
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError

EXAMPLE_ID = "0" * 16


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--json", "as_tree", is_flag=True, help="Only parse it, and print the tree.")
@click.option("--submit", is_flag=True, help="Print the HTCondor submit description that it would become.")
@config_option(required=False)
def command(file: BinaryIO, as_tree: bool, submit: bool, config: Config) -> None:
    """Check the request in FILE, or with - on standard input.

    \b
    echo '&(executable=/bin/date)(platform=macos)' | gridgate rsl --submit -
    """
    try:
        tree = parser.parse(parser.decode(file.read(parser.MAX_SIZE + 1)))
        if as_tree:
            click.echo(json.dumps(as_json(tree)))
            return
        jobs = tree.terms if isinstance(tree, Boolean) and tree.operator == "+" and tree.terms else [tree]
        results = [_check(job, config, submit) for job in jobs]
    except (JobError, PoolError) as error:
        raise click.ClickException(f"{file.name}: {error}") from None
    click.echo("\n".join(results) if submit else f"{file.name}: ok", nl=not submit)


def example_request(tree: Specification, config: Config) -> JobRequest:
    """The request as it would be read if it came from whoever runs this command, through globusrun."""
    contact = f"https://{config.gateway.hostname}:{config.gateway.contact_ports[0]}{contact_path(EXAMPLE_ID)}"
    symbols = gram_symbols(config, "/CN=host", "/CN=you", EXAMPLE_ID, contact)
    symbols["GLOBUSRUN_GASS_URL"] = "https://localhost"
    return read_request([tree], surroundings(EXAMPLE_ID, own_account(), config), symbols)


def _check(tree: Specification, config: Config, submit: bool) -> str:
    request = example_request(tree, config)
    queues = {"condor": QueueSettings(manager="condor")} | config.queues
    named = queues.get(request.queue or "")
    routed = route(request, named.manager if named else "condor", queues)
    if routed.manager == "fork":
        return "# This job runs on the head node, and has no submit description.\n"
    if find_spec("htcondor2"):
        return _submit_description(routed.request.description, config)
    if submit:
        raise click.ClickException("--submit needs the htcondor package, which exists for Linux alone")
    return ""


def _submit_description(job: JobDescription, config: Config) -> str:
    use_htcondor(config)
    from infoprovider.collector import condor_head_node, survey
    from jobmanagers.condor.admission import Admission

    pool = PoolView()
    if job.placement.platforms and config.condor.config:
        pool = PoolMemory(0).view(survey(Setup(config.site(), config.info, config.condor.overrides)))
    head_node = condor_head_node() if config.condor.config else local_head_node()
    admission = Admission(config.condor, config.info.software, head_node, own_account().name, lambda: pool)
    return admission.admit(EXAMPLE_ID, job, f"{job.spool}.log", time.time(), files_ready=False)
