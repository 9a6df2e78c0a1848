"""A site's gridgate.toml, for the commands that take one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gateway import config

Function = TypeVar("Function", bound=Callable[..., None])

FILE = click.Path(dir_okay=False, path_type=Path)
SITE_FILE = Path("/etc/gridgate/gridgate.toml")


def config_option(*, required: bool) -> Callable[[Function], Function]:
    """Return the --config option, which gives the command the file's settings.

    If no file is named, a command that requires settings gets those of `SITE_FILE`, and any other gets the defaults.
    """

    def load(_context: click.Context, _option: click.Parameter, path: Path | None) -> config.Config:
        if path is None and required:
            if not os.path.lexists(SITE_FILE.parent):
                raise click.UsageError(f"name the site's gridgate.toml with --config, since there is no {SITE_FILE}")
            path = SITE_FILE
        return load_config(path)

    default = f" Default: {SITE_FILE}." if required else ""
    return click.option("--config", type=FILE, callback=load, help=f"The site's gridgate.toml.{default}")


def load_config(path: Path | None) -> config.Config:
    try:
        return config.load(path)
    except config.ConfigError as error:
        raise click.ClickException(str(error)) from None


def use_htcondor(settings: config.Config) -> None:
    """Point HTCondor's bindings at the site's configuration. Call this before they are imported."""
    os.environ["CONDOR_CONFIG"] = str(settings.condor.config or os.devnull)
