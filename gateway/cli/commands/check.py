"""`gridgate check`."""

from collections.abc import Iterator
from typing import BinaryIO

import click

from gateway.checks import backends, callers, mappings, permissions, queues, real_jobs, site, storage, tokens
from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.config import Config
from infoprovider.support.quoting import printable
from jobmanagers.findings import Finding, Level

_CHECKS = {
    "Authorities": site.authorities,
    "Host certificate": site.host_credential,
    "Mappings": mappings.mappings,
    "VOs": mappings.vos,
    "Pool accounts": mappings.pools,
    "Bans": mappings.bans,
    "Tokens": tokens.issuers,
    "Queues": queues.access_lists,
    "Permissions": permissions.permissions,
    "Ports": site.ports,
    "Globus programs": site.globus_programs,
    "Storage": storage.tools,
}
_MAX_CREDENTIAL_BYTES = 1 << 20
_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "red"}


@click.command(cls=Command)
@config_option(required=True)
@click.option(
    "--proxy",
    "--token",
    "--token-file",
    "credential",
    type=click.File("rb"),
    metavar="FILE",
    help="Only say which rule matches this proxy, certificate or token, or why none does. - is standard input.",
)
@click.option("--run-jobs", is_flag=True, help="Also run one job through each queue of the running gateway.")
def command(config: Config, credential: BinaryIO | None, run_jobs: bool) -> None:
    """Find what is wrong with a site's set-up, and say how to fix it.

    Run it as whoever starts the gateway. It runs a few trial jobs in the pool, and changes nothing else. It exits
    with 1 if it finds a problem.
    """
    levels = set()
    if credential:
        findings = callers.explain(credential.read(_MAX_CREDENTIAL_BYTES), config)
    else:
        findings = _findings(config, run_jobs)
    for subject, finding in findings:
        levels.add(finding.level)
        label = click.style(f"{finding.level:8}", fg=_COLOURS[finding.level])
        click.echo(f"{label}{subject}: {printable(finding.text)}")
        if finding.remedy:
            click.echo(f"{'':8}To fix: {printable(finding.remedy)}")
    raise SystemExit(1 if Level.PROBLEM in levels else 0)


def _findings(config: Config, run_jobs: bool) -> Iterator[tuple[str, Finding]]:
    for subject, check in _CHECKS.items():
        for finding in check(config):
            yield subject, finding
    yield from backends.probe_backends(config)
    if run_jobs:
        for finding in real_jobs.through_each_queue(config):
            yield "Jobs", finding
