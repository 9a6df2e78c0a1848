"""Printing the server's rows for people."""

import shlex
import time
from collections.abc import Callable

import click

from gateway.cli.admin.server import Row
from gateway.cli.terminal import clock, print_json, print_table
from infoprovider.support.quoting import printable

Clock = Callable[[float | None], str | None]
_TITLES = {"vo": "VO", "fqans": "FQANs", "executions": "Ran on"}


def utc(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def print_rows(rows: list[Row], as_json: bool, show_time: Clock = clock, if_none: str = "No jobs.") -> None:
    """Print rows that all have the same keys."""
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(for_people(rows[0])), (list(for_people(row, show_time).values()) for row in rows))
    else:
        click.echo(if_none)


def for_people(row: Row, show_time: Clock = clock) -> dict[str, object]:
    """Return a row with readable headings, times and numbers."""
    cells = {}
    for name, value in row.items():
        if name.endswith("_at"):
            value = show_time(value)
        elif isinstance(value, float):
            value = round(value)
        cells[_TITLES.get(name) or name.removesuffix("_at").replace("_", " ").capitalize()] = value
    return cells


def trace_fields(trace: Row, show_time: Clock) -> dict[str, object]:
    """Return a trace with each of its lists as lines of text. A line break within a value does not start a line."""

    def execution(host: str, started_at: float, ended_at: float | None, address: str, platform: str) -> str:
        details = ", ".join(filter(None, [address, platform]))
        machine = f"{host or 'a machine that was not recorded'} ({details})".removesuffix(" ()")
        return f"{machine} from {show_time(started_at)} to {show_time(ended_at) or 'now'}"

    def credential(use: Row) -> str:
        token = use["token"]
        shown = [f"token {token['id'] or 'without a jti'}", *token["groups"]] if token else _serials(use)[:1]
        details = ", ".join([*shown, *use["fqans"]])
        return f"{use['action']} at {show_time(use['used_at'])} from {use['address']}: {details}"

    token = trace["token"] or {}
    claims = {name: " ".join(value) if isinstance(value, list) else value for name, value in token.items()}
    lines = {
        **{name: [value] for name, value in trace.items() if isinstance(value, str) and name != "request"},
        **{name: trace[name] for name in ("fqans", "inputs", "outputs")},
        "arguments": [shlex.join(trace["arguments"])],
        "certificates": _serials(trace),
        "credentials": list(map(credential, trace["credentials"])),
        "token": [f"{name}: {value}" for name, value in claims.items() if value],
        "executions": [execution(**each) for each in trace["executions"]],
    }
    return for_people(trace | {name: "\n".join(map(printable, each)) for name, each in lines.items()}, show_time)


def _serials(row: Row) -> list[str]:
    return [f"serial {each['serial']} of {each['issuer']}" for each in row["certificates"]]
