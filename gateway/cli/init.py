"""`gridgate init`."""

import re
import shlex
from importlib.resources import files
from pathlib import Path

import click

from gateway.accounts import own_account
from gateway.security.trial_credentials import LIFETIME, TrialFiles, write_trial_credentials

CONFIG_NAME = "gridgate.toml"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--hostname", default="localhost", show_default=True, help="The name that clients will use.")
def command(folder: Path, hostname: str) -> None:
    """Write trial credentials and a commented gridgate.toml into DIR."""
    if not re.fullmatch(r"[A-Za-z0-9.-]+", hostname):
        raise click.BadParameter("not a host name", param_hint="--hostname")
    taken = [*folder.glob("*.pem"), *folder.glob(CONFIG_NAME), *folder.glob("grid-mapfile")]
    if taken:
        raise click.ClickException(f"{taken[0]} exists, and would be overwritten; name a new folder")
    try:
        trial = write_site(folder.absolute(), hostname)
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}") from None
    config, ca_dir, proxy = (shlex.quote(str(path)) for path in (folder / CONFIG_NAME, trial.ca_dir, trial.proxy))
    click.echo(
        f"Wrote {CONFIG_NAME}, and credentials that last {LIFETIME.days} days. Start the gateway:\n\n"
        f"  gridgate serve --config {config}\n\n"
        "Then, from another shell:\n\n"
        f"  export X509_CERT_DIR={ca_dir} X509_USER_PROXY={proxy}\n"
        f"  globus-job-run {hostname} /bin/hostname"
    )


def write_site(folder: Path, hostname: str, gram_port: int = 2119, https_port: int = 8443) -> TrialFiles:
    trial = write_trial_credentials(folder, hostname, own_account().name)
    template = files(__package__).joinpath(CONFIG_NAME).read_text()
    (folder / CONFIG_NAME).write_text(template.format(hostname=hostname, gram_port=gram_port, https_port=https_port))
    return trial
