"""`gridgate routes`."""

import re

import click

from gateway.cli.failures import Command
from gateway.cli.job_names import completing
from gateway.client.pool_summary import fetch_summary
from gateway.client.sites.job_router import Ad, malformed_attribute, router_settings, state_of
from gateway.client.sites.offers import NOT_ACCEPTING, query_ads
from infoprovider.formats.ress import cluster_ads


@click.command(cls=Command)
@click.option(
    "--ce",
    "gateways",
    metavar="URL",
    multiple=True,
    shell_complete=completing("site"),
    help="Ask a gateway. May be given again.",
)
@click.option("--pool", metavar="COLLECTOR", help="Ask a central collector, as HOST[:PORT].")
@click.option("--token-file", metavar="PATH", help="The token for jobs that name none. {owner} is the job's owner.")
def command(gateways: tuple[str, ...], pool: str | None, token_file: str | None) -> None:
    """Print a route of condor_job_router for each platform of each site.

    \b
    Example:
      gridgate routes --ce https://ce.example.org:8443 >/etc/condor/config.d/50-gridgate-routes
    """
    if not (gateways or pool):
        raise click.UsageError("name a gateway with --ce, or a central collector with --pool")
    if token_file and not re.fullmatch(r"/(?:[\w./@+ -]|\{owner\})+", token_file):
        raise click.BadParameter("must be an absolute path with no unusual characters", param_hint="--token-file")
    ads: list[Ad] = [ad for url in gateways for ad in cluster_ads(fetch_summary(url))]
    if pool:
        ads += query_ads(pool)
    usable = list(filter(_is_usable, ads))
    if not usable:
        raise click.ClickException("no platform that takes jobs is published there, so there is nothing to route to")
    click.echo(router_settings(usable, token_file))


def _is_usable(ad: Ad) -> bool:
    """Return whether a route can be made from the ad. If not, print the reason."""
    if attribute := malformed_attribute(ad):
        reason = f"its {attribute} is missing or malformed"
    elif state_of(ad) in NOT_ACCEPTING:
        reason = f"the site is {state_of(ad)}; run this again once it takes jobs"
    else:
        return True
    click.echo(f"Passing over {str(ad.get('Name'))[:100]!r}: {reason}", err=True)
    return False
