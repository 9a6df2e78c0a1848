"""The options that choose jobs and periods."""

import ipaddress
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

import click
from msgspec.structs import replace

from gateway.cli.admin.server import Row
from gateway.cli.terminal import note
from gateway.server.admin_messages import END_OF_TIME, JobFilter
from jobmanagers.states import State

Function = Callable[..., None]
Period = tuple[float, float]  # its first moment, and the first after it

_TIMES = "2027-01, 2027-01-31, 2027-01-31T14:05 or 2027-01-31T15:05:30+01:00"
_FILTERS = {
    "identity": "This certificate subject, or a token's ISSUER,SUBJECT, in any spelling that `ban` takes.",
    "vo": "This VO.",
    "fqan": "This VOMS attribute, or this group in a token, or a pattern such as '/vo/*'.",
    "issuer": "This token issuer's URL, or this certificate authority's subject.",
    "credential": "This certificate's serial number in hexadecimal, or this token's jti.",
    "account": "This Unix account.",
    "queue": "This queue.",
    "machine": "Jobs that ran on this machine, by its name or IP address.",
    "batch_id": "This id in the batch system.",
}


class Span(click.ParamType[Period]):
    """A month, day, minute or second. Its value is the period that it covers."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Period:
        if value == "now":
            return (now := time.time()), now + 1
        with suppress(ValueError, OverflowError):
            if re.fullmatch(r"\d{4}-\d\d", value):
                start = datetime.fromisoformat(f"{value}-01T00:00Z")
                return start.timestamp(), (start + timedelta(31)).replace(day=1).timestamp()
            if found := re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?.*)?", value):
                start = datetime.fromisoformat(value)
                first = start.replace(tzinfo=start.tzinfo or UTC).timestamp()
                seconds = {0: 86400, 1: 60, 2: 1}[sum(map(bool, found.groups()))]
                return first, first + seconds
        raise click.BadParameter(f"{value!r} is not a time such as {_TIMES}", ctx, param)


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    try:
        return None if text is None else str(ipaddress.ip_address(text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not an IP address") from None


address_option = click.option("--address", callback=_address, help="This IP address of the caller.")
limit_option = click.option(
    "--limit", type=click.IntRange(1, 100_000), default=200, show_default=True, help="How many of the newest to list."
)


def newest(rows: list[Row], limit: int) -> list[Row]:
    """Return the last `limit` rows, and say so if there are more."""
    if len(rows) > limit:
        note(f"these are only the newest {limit}; for others, use --limit or --until")
    return rows[-limit:]


def period_options(function: Function) -> Function:
    """Add --since and --until. The command gets `period`."""

    @click.option("--since", type=Span(), help="From this month, day or time, in UTC: 2027-01-31T14:05.")
    @click.option("--until", type=Span(), help="Up to and including this month, day or time.")
    @wraps(function)
    def command(since: Period | None, until: Period | None, **others: Any) -> None:
        period = since[0] if since else 0, until[1] if until else END_OF_TIME
        if period[0] >= period[1]:
            raise click.UsageError("--until is before --since")
        function(period=period, **others)

    return command


def filter_options(function: Function) -> Function:
    """Add the options that choose jobs. The command gets `wanted`."""

    @wraps(function)
    def command(period: Period, at: Period | None, state: str | None, address: str | None, **others: Any) -> None:
        texts = {name: others.pop(name) for name in _FILTERS}
        wanted = JobFilter(**texts, address=address, state=State(state) if state else None)
        if at and period != (0, END_OF_TIME):
            raise click.UsageError("give either --at, or --since and --until")
        since, until = at or period
        function(wanted=replace(wanted, since=since, until=until, only_running=bool(at)), **others)

    states = click.Choice([state.value for state in State], case_sensitive=False)
    options = [
        *(click.option(f"--{name.replace('_', '-')}", help=text) for name, text in _FILTERS.items()),
        address_option,
        click.option("--state", type=states, metavar="STATE", help="This state, such as queued, running or failed."),
        click.option("--at", type=Span(), help="Jobs that were running at this time in UTC, or `now`."),
    ]
    decorated = period_options(command)
    for option in reversed(options):
        decorated = option(decorated)
    return decorated
