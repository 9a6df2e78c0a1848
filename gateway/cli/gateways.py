"""What the user's commands share: naming gateways and jobs, and turning faults into messages and exit codes."""

import io
import signal
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import click
from click.core import ParameterSource

from gateway.cli.terminal import TransferBar, note
from gateway.client import Cause, Client, JobError, JobRecord, State
from gateway.client.address import GATEWAY_VARIABLE, USUAL_PORT, Address
from gateway.job_ids import job_id_in
from infoprovider.quoting import printable

NO_EXIT_CODE = 125
"""As with `env` and `timeout`: the exit code when the fault is not the job's own."""

_ADVICE = {
    Cause.UNKNOWN_JOB: "`gridgate jobs` lists yours.",
    Cause.NO_MACHINE: "`gridgate info --ce URL` shows a site's machines, and `gridgate sites` all that are known.",
}

ce_option = click.option(
    "--ce", metavar="URL", envvar=GATEWAY_VARIABLE, show_envvar=True, help="The gateway: https://HOST:PORT."
)
collector_option = click.option(
    "--collector",
    metavar="HOST[:PORT]",
    envvar="GRIDGATE_COLLECTOR",
    show_envvar=True,
    help="A central collector that sites advertise to.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
job_argument = click.argument("name", metavar="JOB")
jobs_argument = click.argument("names", metavar="JOB...", nargs=-1, required=True)


class UserCommand(click.Command):
    """Turns a fault into a message, and Ctrl-C into an exit code that a job's own is not taken for."""

    failure_code = 1

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobError as error:
            lines = [*str(error).split("\n"), _ADVICE.get(error.fault.cause)]
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:  # Files and connections raise `JobError`, which leaves the command's own output.
            lines = [f"cannot write the output: {error.strerror}"]
            sys.stdout = io.StringIO()  # Python would try to flush it once more, and change the exit code.
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        click.ClickException("\n".join(map(printable, filter(None, lines)))).show()
        sys.exit(self.failure_code)


class WaitingCommand(UserCommand):
    """One that exits with a job's code."""

    failure_code = NO_EXIT_CODE


def connect(ce: str | None) -> Client:
    """A client that lasts as long as the command."""
    if not ce:
        raise click.UsageError(f"name the gateway with --ce URL, or set {GATEWAY_VARIABLE}")
    context = click.get_current_context()
    clients: dict[str, Client] = context.meta.setdefault("gridgate.clients", {})
    if ce not in clients:
        clients[ce] = context.with_resource(Client(ce, progress=context.with_resource(closing(TransferBar()))))
    return clients[ce]


def find_job(ce: str | None, name: str) -> tuple[Client, str]:
    """`name` is an id or its start, which may end in @HOST:PORT; or a GRAM job contact."""
    if "://" in name and (job_id := job_id_in(name.strip())):
        return connect(_gateway_of(name, ce)), job_id
    short_id, _, gateway = name.partition("@")
    client = connect(gateway or ce)
    return client, client.resolve(short_id)


def _gateway_of(contact: str, ce: str | None) -> str | None:
    """A contact tells the host, but not its HTTPS port. The variable counts only if it names that host."""
    if click.get_current_context().get_parameter_source("ce") is ParameterSource.COMMANDLINE:
        return ce
    host = Address.parse(contact).host
    return ce if ce and Address.parse(ce).host == host else Address(host, USUAL_PORT).url


def by_gateway(jobs: Iterable[tuple[Client, str]]) -> dict[Client, list[str]]:
    groups: dict[Client, list[str]] = {}
    for client, job_id in jobs:
        groups.setdefault(client, []).append(job_id)
    return groups


def full_name(client: Client, job_id: str) -> str:
    return printable(f"{job_id}@{client.address}")


def exit_code(jobs: Iterable[JobRecord]) -> int:
    """That of the first job that did not succeed, as a shell would give it. Says why each one failed."""
    codes = []
    for job in jobs:
        if job.failure:
            note(f"job {job.id} {job.state}: {printable(job.failure.message)}")
        if job.exit_code:
            codes.append(job.exit_code % 256 or 255)  # Windows has larger ones.
        elif job.state is not State.DONE:
            codes.append(128 + job.signal % 128 if job.signal else NO_EXIT_CODE)
    return next(iter(codes), 0)
