"""Answering a security team."""

import click
from msgspec.structs import replace

from gateway.cli.admin.options import Period, address_option, filter_options, limit_option, newest, period_options
from gateway.cli.admin.printing import print_rows, trace_fields, utc
from gateway.cli.admin.server import Row, ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.cli.terminal import json_option, print_fields, print_json
from gateway.config import Config
from gateway.server.admin_messages import Extent, FindJobs, JobFilter, ListEvents

_EVENT_COLUMNS = ("happened_at", "event", "identity", "address")


@click.command(cls=Command)
@config_option(required=True)
@click.argument("job_id", metavar="[JOB]", required=False)
@filter_options
@limit_option
@json_option
def trace(config: Config, job_id: str | None, wanted: JobFilter, limit: int, as_json: bool) -> None:
    """Show who ran what, when and where, even after a job is cleaned.

    JOB is the gateway's id or the batch system's. Times are in UTC.
    """
    traces = ask_server(config, FindJobs(replace(wanted, job_id=job_id), Extent.TRACED, limit + 1))
    if job_id is not None and not traces:
        traces = ask_server(config, FindJobs(replace(wanted, batch_id=job_id), Extent.TRACED, limit + 1))
        if not traces:
            raise click.ClickException(f"there is no trace of a job {job_id}")
    traces = newest(traces, limit)
    if as_json:
        print_json(traces)
    elif not traces:
        click.echo("No jobs.")
    else:
        for each in traces:
            print_fields(trace_fields(each, utc))
            click.echo()


@click.command(cls=Command)
@config_option(required=True)
@click.option("--identity", help="This certificate subject, or a token's ISSUER,SUBJECT.")
@address_option
@period_options
@limit_option
@json_option
def events(
    config: Config, identity: str | None, address: str | None, period: Period, limit: int, as_json: bool
) -> None:
    """List refused attempts, bans, restarts and delegations."""
    found = newest(ask_server(config, ListEvents(identity, address, *period, limit + 1)), limit)
    print_rows(found if as_json else list(map(_in_columns, found)), as_json, utc, "No events.")


def _in_columns(event: Row) -> Row:
    details = {name: utc(value) if name.endswith("_at") else value for name, value in event.items()}
    text = "; ".join(f"{name}: {value}" for name, value in details.items() if name not in _EVENT_COLUMNS)
    return {name: event.get(name) for name in _EVENT_COLUMNS} | {"details": text}
