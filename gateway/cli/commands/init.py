"""`gridgate init`."""

import re
import shlex
import sys
from importlib.resources import files
from pathlib import Path

import click

from gateway.cli.failures import Command
from gateway.security.accounts import own_account
from gateway.security.trial_credentials import LIFETIME, TrialFiles, write_trial_credentials

CONFIG_NAME = "gridgate.toml"
UNIT_NAME = "gridgate.service"


@click.command(cls=Command)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--hostname", default="localhost", show_default=True, help="The name that clients will use.")
def command(folder: Path, hostname: str) -> None:
    """Write trial credentials, a commented gridgate.toml and a systemd unit into DIR."""
    if not re.fullmatch(r"[A-Za-z0-9.-]+", hostname):
        raise click.BadParameter("not a host name", param_hint="--hostname")
    taken = [path for pattern in ("*.pem", "grid-mapfile", CONFIG_NAME, UNIT_NAME) for path in folder.glob(pattern)]
    if taken:
        raise click.ClickException(f"{taken[0]} exists, and would be overwritten; name a new folder")
    trial = write_site(folder.absolute(), hostname)
    config, ca_dir, proxy = (shlex.quote(str(path)) for path in (folder / CONFIG_NAME, trial.ca_dir, trial.proxy))
    click.echo(
        f"Wrote {CONFIG_NAME}, and credentials that last {LIFETIME.days} days. Start the gateway:\n\n"
        f"  gridgate serve --config {config}\n\n"
        "Then, from another shell:\n\n"
        f"  export X509_CERT_DIR={ca_dir} X509_USER_PROXY={proxy}\n"
        f"  gridgate run --ce https://{hostname}:8443 -- hostname\n"
        f"  globus-job-run {hostname} /bin/hostname"
    )


def write_site(folder: Path, hostname: str, gram_port: int = 2119, https_port: int = 8443) -> TrialFiles:
    """Write trial credentials, the settings and a systemd unit into a folder."""
    trial = write_trial_credentials(folder, hostname, own_account().name)
    values = {"hostname": hostname, "gram_port": gram_port, "https_port": https_port}
    values |= {"python": sys.executable, "config": folder / CONFIG_NAME}
    for name in (CONFIG_NAME, UNIT_NAME):
        (folder / name).write_text(files(__package__).joinpath(name).read_text().format_map(values))
    return trial
