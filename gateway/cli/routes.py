"""`gridgate routes`: what a job router needs to send jobs to the sites that publish cluster ads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from gateway.client.offers import query_ads
from gateway.client.pool_summary import fetch_summary
from infoprovider.errors import PoolError
from infoprovider.formats.ress import cluster_ads
from infoprovider.quoting import classad_string
from jobmanagers.faults import JobError

Ad = Mapping[str, Any]

_WORD = r"[\w.-]+"
# The ads are other sites' text and the routes are configuration, so only what has these forms is copied.
_FORMS = {
    "GridgateURL": rf"https://{_WORD}:[0-9]+",
    "GlueSubClusterName": _WORD,
    "GlueCEName": _WORD,
    "GlueCEInfoTotalCPUs": "[0-9]+",
    "GlueCEPolicyMaxSlotsPerJob": "[0-9]+",
    "GridgateMaxMemoryPerJob": "[0-9]+",
}
_MACHINE_FACT = re.compile(r'\b(OpSys\w*|Arch) == ("[\w. -]*"|[0-9]+)', re.ASCII)
# A route has no machine ad to match. So the job's Requirements, less their scopes, are evaluated in one made here.
_UNSCOPED = 'replaceall("(?<![a-z0-9_])(TARGET|MY)[.]", unparse(Requirements), "", "i")'
_PORTABLE = (
    'JobUniverse == 5 && ShouldTransferFiles != "NO"',
    # The grid universe brings back only the files that are listed.
    "(WantJobRouter ?: (TransferOutput isnt undefined))",
)
_HAS_CREDENTIAL = "(ScitokensFile isnt undefined || X509UserProxy isnt undefined)"


@click.command()
@click.option("--ce", "gateways", metavar="URL", multiple=True, help="Ask a gateway. May be given again.")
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
    try:
        ads: list[Ad] = [ad for url in gateways for ad in cluster_ads(fetch_summary(url))]
        ads += query_ads(pool) if pool else []
    except (PoolError, JobError) as error:
        raise click.ClickException(str(error)) from None
    usable = list(filter(_is_usable, ads))
    if not usable:
        raise click.ClickException("no platform is published there, so there is nothing to route to")
    click.echo(configuration(usable, token_file))


def configuration(ads: Sequence[Ad], token_file: str | None) -> str:
    """The router takes the first route that fits and has room, so the largest come first."""
    routes = {}
    for ad in sorted(ads, key=lambda ad: (-int(ad["GlueCEInfoTotalCPUs"]), str(ad.get("Name")))):
        name = re.sub(r"\W", "_", f"gridgate_{ad['GridgateURL'].removeprefix('https://')}_{ad['GlueSubClusterName']}")
        body = "".join(f"  {line}\n" for line in _route(ad, token_file))
        routes[name] = f"JOB_ROUTER_ROUTE_{name} @=route\n{body}@route\n"
    return "\n".join([*routes.values(), f"JOB_ROUTER_ROUTE_NAMES = $(JOB_ROUTER_ROUTE_NAMES) {' '.join(routes)}"])


def _route(ad: Ad, token_file: str | None) -> list[str]:
    machine = {
        **dict(_MACHINE_FACT.findall(str(ad.get("GridgateRequirements")))),
        "Cpus": ad["GlueCEPolicyMaxSlotsPerJob"],
        "Memory": ad["GridgateMaxMemoryPerJob"],
        "Disk": "RequestDisk",
        "HasFileTransfer": "true",
    }
    facts = "".join(f"{name} = {value}; " for name, value in machine.items())
    fits = f'eval(strcat({classad_string(f"[{facts}Fits = ")}, {_UNSCOPED}, "].Fits"))'
    # The router first sifts its queue with each job as TARGET, where `unparse` cannot see it, and then asks again.
    fits = f"(MY.JobUniverse is undefined || {fits})"
    cores = max(int(ad["GlueCEInfoTotalCPUs"]), 1)
    return [
        "UNIVERSE grid",
        f'GridResource = "arc {ad["GridgateURL"]}"',
        f"MaxIdleJobs = {cores}",
        f"MaxJobs = {2 * cores}",
        f"REQUIREMENTS {' && '.join([*_PORTABLE, *([] if token_file else [_HAS_CREDENTIAL]), fits])}",
        f'SET ArcResources "<Platform>{ad["GlueSubClusterName"]}</Platform>"',
        f'SET BatchQueue "{ad["GlueCEName"]}"',
        "SET Requirements true",
        *([_token_rule(token_file)] if token_file else []),
    ]


def _token_rule(path: str) -> str:
    pieces = ", Owner, ".join(f'"{piece}"' for piece in path.split("{owner}"))
    return f"EVALSET ScitokensFile ScitokensFile ?: strcat({pieces})"


def _is_usable(ad: Ad) -> bool:
    odd = [name for name, form in _FORMS.items() if not re.fullmatch(form, str(ad.get(name, "")), re.ASCII)]
    if odd:
        click.echo(f"Passing over {str(ad.get('Name'))[:100]!r}: its {odd[0]} is missing or malformed", err=True)
    return not odd
