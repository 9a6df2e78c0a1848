"""The options and arguments that name a gateway and its jobs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import click
from click.core import ParameterSource

from gateway.cli.terminal import TransferBar, note
from gateway.client import Client, JobRecord, Order, Request
from gateway.client.address import GATEWAY_VARIABLE, USUAL_PORT, Address
from gateway.client.receipts import submitted_jobs
from gateway.model.ids import job_id_in
from infoprovider.support.quoting import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

T = TypeVar("T")


def completing(kind: str) -> "Callable[[click.Context, click.Parameter, str], list[CompletionItem]]":
    """Return a parameter's `shell_complete`, for a job, a platform or a site. It loads nothing until it is called."""

    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> "list[CompletionItem]":
        from gateway.cli.suggestions import suggest

        return suggest(kind, context, typed)

    return complete


ce_option = click.option(
    "--ce",
    metavar="URL",
    envvar=GATEWAY_VARIABLE,
    show_envvar=True,
    shell_complete=completing("site"),
    help="The gateway: https://HOST:PORT, or its name in sites.toml.",
)
collector_option = click.option(
    "--collector",
    metavar="HOST[:PORT]",
    envvar="GRIDGATE_COLLECTOR",
    show_envvar=True,
    help="A central collector that sites advertise to.",
)
job_argument = click.argument("name", metavar="JOB", shell_complete=completing("job"))
jobs_argument = click.argument("names", metavar="JOB...", nargs=-1, required=True, shell_complete=completing("job"))


class Placed(NamedTuple):
    """A job at a gateway. It has its `request` if this command submitted it."""

    client: Client
    job: JobRecord
    request: Request | None = None


def connect(ce: str | None) -> Client:
    """Return the client for a gateway. It is closed when the command ends."""
    if not ce:
        raise click.UsageError(f"name the gateway with --ce URL, or set {GATEWAY_VARIABLE}")
    context = click.get_current_context()
    clients: dict[str, Client] = context.meta.setdefault("gridgate.clients", {})
    if ce not in clients:
        bar = context.with_resource(closing(TransferBar()))
        clients[ce] = context.with_resource(Client(ce, progress=bar.on_file, total_progress=bar.on_total, warn=note))
    return clients[ce]


def find_job(ce: str | None, name: str) -> tuple[Client, str]:
    """Return a job's client and whole id.

    `name` is an id or the start of one, then perhaps a task's .NUMBER, and then perhaps @HOST:PORT or @SITE. It may
    also be a GRAM job contact. If no gateway is named, it is the one that this machine submitted the job to.
    """
    if "://" in name and (job_id := job_id_in(name.strip())):
        return connect(_gateway_of(name, ce)), job_id
    short_id, _, gateway = name.partition("@")
    if short_id.strip() and not (gateway or ce):
        known = {address for address, _ in submitted_jobs(short_id)}
        if len(known) == 1:
            gateway = known.pop()
    client = connect(gateway or ce)
    return client, client.resolve(short_id)


def find_records(ce: str | None, names: Iterable[str]) -> list[tuple[Client, JobRecord]]:
    """Return the jobs' clients and records, in the same order. This takes one call to each gateway."""
    return ask_gateways([find_job(ce, name) for name in names], Client.statuses)


def ask_gateways(
    jobs: Sequence[tuple[Client, str]], ask: Callable[[Client, list[str]], list[JobRecord]]
) -> list[tuple[Client, JobRecord]]:
    """Ask each gateway for the records of its jobs, and return them all in the order of `jobs`."""
    found = {client: iter(ask(client, ids)) for client, ids in by_gateway(jobs).items()}
    return [(client, next(found[client])) for client, _ in jobs]


def order_jobs(ce: str | None, names: Iterable[str], order: Order) -> None:
    for client, ids in by_gateway(find_job(ce, name) for name in names).items():
        client.control(order, *ids)


def _gateway_of(contact: str, ce: str | None) -> str | None:
    """Return the gateway of a GRAM job contact, which has the host but not its HTTPS port.

    --ce always wins. GRIDGATE_CE is used only if it names the same host.
    """
    if click.get_current_context().get_parameter_source("ce") is ParameterSource.COMMANDLINE:
        return ce
    host = Address.parse(contact).host
    return ce if ce and Address.find(ce).host == host else Address(host, USUAL_PORT).url


def by_gateway(jobs: Iterable[tuple[Client, T]]) -> dict[Client, list[T]]:
    """Group jobs by their clients."""
    groups: dict[Client, list[T]] = {}
    for client, job in jobs:
        groups.setdefault(client, []).append(job)
    return groups


def full_name(client: Client, job_id: str) -> str:
    """Return ID@HOST:PORT, which names a job without --ce."""
    return printable(f"{job_id}@{client.address}")
