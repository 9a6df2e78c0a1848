"""`gridgate admin`."""

import click

from gateway.cli.admin import access, accounting, jobs, site, tracing


@click.group(
    commands=[
        *(jobs.jobs, jobs.show, jobs.cancel),
        *(tracing.trace, tracing.events),
        *(accounting.usage, accounting.apel),
        *(access.ban, access.leases),
        *(site.health, site.alerts, site.reload, site.drain, site.backup),
    ]
)
def command() -> None:
    """Manage the running gateway, as root or as its own account."""
