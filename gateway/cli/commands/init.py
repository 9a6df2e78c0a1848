"""`gridgate init`."""

import json
import re
import shlex
import socket
import sys
from importlib.resources import files
from pathlib import Path

import click

from gateway.cli.failures import Command
from gateway.cli.site_config import SITE_FILE
from gateway.security.accounts import own_account
from gateway.security.trial_credentials import LIFETIME, TrialFiles, write_trial_credentials
from infoprovider.slurm.source import local_cluster

CONFIG_NAME = SITE_FILE.name
UNIT_NAME = "gridgate.service"


@click.command(cls=Command)
@click.argument("folder", metavar="[DIR]", default=SITE_FILE.parent, type=click.Path(file_okay=False, path_type=Path))
@click.option("--hostname", help="The name that clients will use. Default: this machine's, or localhost for a trial.")
@click.option("--site/--trial", default=None, help="Which to write, wherever DIR is.")
@click.option("--unit-only", is_flag=True, help="Only replace the systemd unit with that of this version.")
def command(folder: Path, hostname: str | None, site: bool | None, unit_only: bool) -> None:
    """Write a commented gridgate.toml and a systemd unit into DIR, which is /etc/gridgate by default.

    In /etc, or in any etc/gridgate, the settings are those of a site. Anywhere else they are those of a personal
    gateway, and come with trial credentials.
    """
    if hostname is not None and not re.fullmatch(r"[A-Za-z0-9.-]+", hostname):
        raise click.BadParameter("not a host name", param_hint="--hostname")
    if site is None:
        site = folder.resolve().is_relative_to("/etc") or folder.resolve().match("etc/gridgate")
    if unit_only:
        if not (folder / CONFIG_NAME).exists():
            raise click.ClickException(f"there is no {folder / CONFIG_NAME}, which the unit would use")
        _write_unit(folder.absolute())
        click.echo(f"Wrote {folder / UNIT_NAME}. If systemd has a copy, replace it. Then run: systemctl daemon-reload")
    elif site:
        _init_site(folder.absolute(), hostname or socket.getfqdn())
    else:
        _init_trial(folder, hostname or "localhost")


def write_trial(folder: Path, hostname: str, gram_port: int = 2119, https_port: int = 8443) -> TrialFiles:
    """Write trial credentials, the settings and a systemd unit into a folder."""
    trial = write_trial_credentials(folder, hostname, own_account().name)
    _write_settings(folder, "trial.toml", hostname=hostname, gram_port=gram_port, https_port=https_port)
    _write_unit(folder)
    return trial


def _init_site(folder: Path, hostname: str) -> None:
    _refuse_to_overwrite(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _write_settings(folder, "site.toml", hostname=hostname)
    _write_unit(folder)
    _add_slurm(folder)
    config = folder / CONFIG_NAME
    config_option = "" if config == SITE_FILE else f" --config {shlex.quote(str(config))}"
    click.echo(
        f"Wrote {config}, for a site named {hostname}. Map its users, and then check and start it:\n\n"
        f"  gridgate check{config_option}\n"
        f"  systemctl enable --now {shlex.quote(str(folder / UNIT_NAME))}"
    )


def _init_trial(folder: Path, hostname: str) -> None:
    _refuse_to_overwrite(folder, "*.pem", "grid-mapfile")
    trial = write_trial(folder.absolute(), hostname)
    _add_slurm(folder)
    config, ca_dir, proxy = (shlex.quote(str(path)) for path in (folder / CONFIG_NAME, trial.ca_dir, trial.proxy))
    click.echo(
        f"Wrote {CONFIG_NAME}, and credentials that last {LIFETIME.days} days. Start the gateway:\n\n"
        f"  gridgate serve --config {config}\n\n"
        "Then, from another shell:\n\n"
        f"  export X509_CERT_DIR={ca_dir} X509_USER_PROXY={proxy}\n"
        f"  gridgate run --ce https://{hostname}:8443 -- hostname\n"
        f"  globus-job-run {hostname} /bin/hostname"
    )


def _refuse_to_overwrite(folder: Path, *patterns: str) -> None:
    taken = [path for pattern in (*patterns, CONFIG_NAME, UNIT_NAME) for path in folder.glob(pattern)]
    if taken:
        raise click.ClickException(f"{taken[0]} exists, and would be overwritten; move it, or name a new folder")


def _write_settings(folder: Path, template: str, **values: object) -> None:
    (folder / CONFIG_NAME).write_text(_template(template).format_map(values) + "\n" + _template("common.toml"))


def _add_slurm(folder: Path) -> None:
    """Add the table for this machine's Slurm cluster. If it has none, the keys are comments."""
    cluster = local_cluster()
    paths = (cluster.config, cluster.bin_dir) if cluster else ("/etc/slurm/slurm.conf", "/usr/bin")
    config, bin_dir = (json.dumps(str(path), ensure_ascii=False) for path in paths)
    with (folder / CONFIG_NAME).open("a") as file:
        file.write("\n" + _template("slurm.toml").format(off="" if cluster else "# ", config=config, bin_dir=bin_dir))
    if cluster:
        click.echo(f"Found the Slurm cluster of {cluster.config}.")


def _write_unit(folder: Path) -> None:
    python, config = (_unit_text(str(path)) for path in (sys.executable, folder / CONFIG_NAME))
    (folder / UNIT_NAME).write_text(_template(UNIT_NAME).format(python=python, config=config))


def _unit_text(text: str) -> str:
    """Escape text for use between double quotes in a unit's command."""
    return re.sub(r'[\\"]', r"\\\g<0>", text).replace("%", "%%").replace("$", "$$").replace("\n", r"\n")


def _template(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
