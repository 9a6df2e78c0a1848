"""`gridgate sites`."""

import click
import msgspec

from gateway.cli.failures import Command
from gateway.cli.job_names import collector_option
from gateway.cli.terminal import json_option, note, print_json, print_table
from gateway.client import query_offers
from gateway.client.named_sites import named_sites, sites_file


@click.command(cls=Command)
@collector_option
@json_option
def command(collector: str | None, as_json: bool) -> None:
    """List your named sites. Or list those that a central collector knows, with their platforms, state and free cores.

    \b
    gridgate sites
    gridgate sites --collector grid.example.org

    To name a site, put a line such as lab = "https://ce.example.org:8443" into ~/.config/gridgate/sites.toml.
    """
    if not collector:
        _list_named(as_json)
        return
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


def _list_named(as_json: bool) -> None:
    if not (sites := named_sites()):
        remedy = "name a collector with --collector HOST[:PORT], or set GRIDGATE_COLLECTOR"
        raise click.UsageError(f"you have named no sites in {sites_file()}; {remedy}")
    if as_json:
        print_json([{"site": name, "url": url} for name, url in sites.items()])
    else:
        print_table(("Site", "Gateway"), sites.items())
