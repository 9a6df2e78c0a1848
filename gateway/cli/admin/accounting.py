"""Reporting usage, to people and to APEL."""

import csv
import sys
import time
from typing import Any

import click

from gateway.cli.admin.options import Period, Span, period_options
from gateway.cli.admin.printing import print_rows
from gateway.cli.admin.server import ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.cli.terminal import json_option, print_json
from gateway.config import Config
from gateway.server.admin_messages import END_OF_TIME, USAGE_FIGURES, ShowUsage, WriteApel
from infoprovider.support.quoting import printable

_GROUPS: dict[str, Any] = {"identity": "owner", "vo": "vo", "queue": "queue", "platform": "platform", "month": "month"}
_FORMULA_STARTS = ("=", "+", "-", "@")


@click.command(cls=Command)
@config_option(required=True)
@click.option(
    "--by",
    type=click.Choice(list(_GROUPS), case_sensitive=False),
    multiple=True,
    default=["identity"],
    help="What each row is for. Repeat it to combine several. Default: identity.",
)
@click.option("--month", type=Span(), metavar="YYYY-MM", help="Only this month in UTC.")
@click.option("--days", type=click.FloatRange(0), help="Only this many recent days.")
@period_options
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def usage(
    config: Config,
    by: tuple[str, ...],
    month: Period | None,
    days: float | None,
    period: Period,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up jobs and their time. A job belongs to the period in which it ended."""
    if as_json and as_csv:
        raise click.UsageError("give only one of --json and --csv")
    if [month is not None, days is not None, period != (0, END_OF_TIME)].count(True) > 1:
        raise click.UsageError("give only one period: --month, --days, or --since and --until")
    if days is not None:
        period = max(0, time.time() - days * 86400), END_OF_TIME
    groups = tuple(_GROUPS[name] for name in dict.fromkeys(by))
    rows = ask_server(config, ShowUsage(*(month or period), groups))
    if as_csv:
        csv.writer(sys.stdout).writerows([[*groups, *USAGE_FIGURES], *(map(_cell, row.values()) for row in rows)])
    else:
        print_rows(rows, as_json)


def _cell(value: object) -> object:
    """Return a value that a spreadsheet cannot take for a formula, even if it splits cells at semicolons."""
    if isinstance(value, float):
        return f"{value:.3f}"
    if not isinstance(value, str):
        return value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip('" ').startswith(_FORMULA_STARTS) else part for part in parts)


@click.command(cls=Command)
@config_option(required=True)
@click.option("--resend", metavar="YYYY-MM", help="Also write this month's summaries again.")
@json_option
def apel(config: Config, resend: str | None, as_json: bool) -> None:
    """Write the pending accounting records for APEL now."""
    (counts,) = ask_server(config, WriteApel(resend))
    if as_json:
        print_json(counts)
    else:
        click.echo(f"Records written: {', '.join(f'{kind} {count}' for kind, count in counts.items())}.")
