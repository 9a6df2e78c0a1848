"""`gridgate proxy`."""

import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import click

from gateway.cli.credential_reports import print_credential
from gateway.cli.failures import Command
from gateway.cli.quantities import DURATION
from gateway.cli.terminal import clock
from gateway.client.credentials import Proxy, find_identity, proxy_path
from jobmanagers.faults import Cause, JobError, using_file

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(cls=Command, context_settings={"show_default": True})
@click.option("--cert", type=_FILE, envvar="X509_USER_CERT", default="~/.globus/usercert.pem", show_envvar=True)
@click.option("--key", type=_FILE, envvar="X509_USER_KEY", default="~/.globus/userkey.pem", show_envvar=True)
@click.option("--out", type=_FILE, help="Default: $X509_USER_PROXY, or /tmp/x509up_uUID.")
@click.option("--valid", type=DURATION, default="12h", help="How long it lasts.")
@click.option("--info", is_flag=True, help="Make none, but show the proxy or token in use, or the proxy in --out.")
def command(cert: Path, key: Path, out: Path | None, valid: float, info: bool) -> None:
    """Make a proxy from your certificate, as grid-proxy-init does.

    \b
    gridgate proxy
    gridgate proxy --cert me.p12 --valid 3d
    gridgate proxy --info

    A .p12 or .pfx file holds its own key. A pass phrase is asked for, or without a terminal read from standard input.
    """
    if info:
        print_credential(Proxy(out) if out else find_identity())
        return
    from gateway.client.user_certificate import load_certificate
    from gateway.security.names import subject_text

    cert, key, out = cert.expanduser(), key.expanduser(), out or proxy_path()
    if out.resolve() in (cert.resolve(), key.resolve()):
        raise JobError(Cause.BAD_VALUE, f"the proxy would replace {out}; name another file with --out")
    user = load_certificate(cert, key, _pass_phrase)
    if user.expires < time.time():
        raise JobError(Cause.PROXY_EXPIRED, f"{cert} expired at {clock(user.expires)}; ask its authority for a new one")
    proxy = user.new_proxy(timedelta(seconds=min(valid, user.expires - time.time())))
    # A new file that only its owner can read, so that nothing already at that name sees the key.
    with using_file("cannot write", out), tempfile.TemporaryDirectory(dir=out.parent) as folder:
        fresh = Path(folder, "proxy")
        fresh.touch(0o600)
        fresh.write_text(proxy.pem)
        fresh.replace(out)
    click.echo(f"{out}: a proxy of {subject_text(user.chain[0].subject)}, valid until {clock(proxy.expires)}")


def _pass_phrase() -> bytes:
    if sys.stdin.isatty():
        return str(click.prompt("Pass phrase", hide_input=True, err=True)).encode()
    return sys.stdin.buffer.readline().rstrip(b"\r\n")
