"""Bans, and the leases of pool accounts."""

import time

import click

from gateway.cli.admin.printing import print_rows
from gateway.cli.admin.server import ask_server
from gateway.cli.failures import Command
from gateway.cli.site_config import config_option
from gateway.cli.terminal import json_option, note, print_json
from gateway.config import Config
from gateway.security.leftovers import forget_hosts, leftover
from gateway.server import access_messages
from infoprovider.support.quoting import printable

_AT_ONCE = 1000  # accounts in one command, whose length is limited


@click.command(cls=Command)
@config_option(required=True)
@click.argument("name", required=False)
@click.option("--reason", default="", help="A note for the list of bans. The banned user does not see it.")
@click.option("--undo", is_flag=True, help="Lift the ban. The jobs' files then expire as usual.")
@json_option
def ban(config: Config, name: str | None, reason: str, undo: bool, as_json: bool) -> None:
    """Ban NAME, stop its jobs, and keep their files as evidence. Without NAME, list the bans.

    NAME is a certificate's subject or authority, an FQAN or a pattern such as '/vo/*', a token's ISSUER,SUBJECT, or
    a token issuer.
    """
    if name is None:
        if undo or reason:
            raise click.UsageError("--undo and --reason need a NAME")
        print_rows(ask_server(config, access_messages.ListBans()), as_json, if_none="No bans.")
        return
    (result,) = ask_server(config, access_messages.LiftBan(name) if undo else access_messages.AddBan(name, reason))
    shown = printable(result["name"])
    if as_json:
        print_json(result)
    elif undo:
        click.echo(f"Lifted the ban of {shown}.")
        for source in result["also_in"]:
            note(f"it is still banned by {source}")
    else:
        click.echo(f"Banned {shown}. Jobs stopped: {result['stopped']}. All its jobs' files are kept.")
        if result["stopping"]:
            note(f"{result['stopping']} more jobs have not ended yet; `gridgate admin jobs` shows them")
        if not result["can_apply"]:
            note("that name matches nobody who is known here, by a rule, a lease or a job; check its spelling")


@click.command(cls=Command)
@config_option(required=True)
@click.option("--free", is_flag=True, help="Free each idle lease whose account has no jobs, processes or files.")
@click.option(
    "--idle-days", type=click.FloatRange(0), default=30, show_default=True, help="How long a lease must be unused."
)
@json_option
def leases(config: Config, free: bool, idle_days: float, as_json: bool) -> None:
    """List who holds each pool account, or free the idle ones. This never deletes a user's files."""
    rows = ask_server(config, access_messages.ListLeases())
    if free:
        unused_since = time.time() - idle_days * 86400
        for row in rows:
            if row["has_jobs"]:
                row["kept_because"] = "it has jobs"
            elif row["used_at"] > unused_since:
                row["kept_because"] = f"it was used in the last {idle_days:g} days"
            else:
                row["kept_because"] = leftover(row["account"], config)
        idle = [row["account"] for row in rows if not row["kept_because"]]
        for account in idle:
            forget_hosts(account, config)
        freed = set()
        for start in range(0, len(idle), _AT_ONCE):
            request = access_messages.FreeLeases(idle[start : start + _AT_ONCE], unused_since)
            freed |= {row["account"] for row in ask_server(config, request)}
        for row in rows:
            row["freed"] = row["account"] in freed
            if not (row["freed"] or row["kept_because"]):
                row["kept_because"] = "it was used just now"
    print_rows(rows, as_json, if_none="No leases.")
