"""`gridgate sites`."""

import click
import msgspec

from gateway.cli.failures import Command
from gateway.cli.job_names import collector_option
from gateway.cli.terminal import json_option, note, print_json, print_table
from gateway.client import query_offers


@click.command(cls=Command)
@collector_option
@json_option
def command(collector: str | None, as_json: bool) -> None:
    """List the sites that a central collector knows, with their platforms, state and free cores.

    \b
    gridgate sites --collector grid.example.org
    """
    if not collector:
        raise click.UsageError("name the collector with --collector HOST[:PORT], or set GRIDGATE_COLLECTOR")
    offers = query_offers(collector)
    if as_json:
        print_json([msgspec.structs.asdict(each) | {"state": each.state} for each in offers])
    elif offers:
        rows = (
            (each.site, each.url, each.platform, each.state, each.free_cores, each.cores, each.software)
            for each in offers
        )
        print_table(("Site", "Gateway", "Platform", "State", "Free", "Cores", "Software"), rows)
    else:
        note(f"no site advertises itself to {collector}")
