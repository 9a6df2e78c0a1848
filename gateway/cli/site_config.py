"""A site's gridgate.toml, for the commands that take one."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from gateway import config

Function = TypeVar("Function", bound=Callable[..., None])

FILE = click.Path(dir_okay=False, path_type=Path)


def config_option(*, required: bool) -> Callable[[Function], Function]:
    """Return the --config option. The command gets the file's settings, or the defaults if no file is named."""
    option = partial(click.option, type=FILE, callback=lambda _context, _option, path: load_config(path))
    return option("--config", required=required, help="The site's gridgate.toml.")


def load_config(path: Path | None) -> config.Config:
    try:
        return config.load(path)
    except config.ConfigError as error:
        raise click.ClickException(str(error)) from None


def use_htcondor(settings: config.Config) -> None:
    """Point HTCondor's bindings at the site's configuration. Call this before they are imported."""
    os.environ["CONDOR_CONFIG"] = str(settings.condor.config or os.devnull)
