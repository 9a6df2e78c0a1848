"""What several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gateway import config

Command = TypeVar("Command", bound=Callable[..., None])


def config_option(*, required: bool) -> Callable[[Command], Command]:
    """Gives the command `config`: the file's settings, or without one the defaults."""

    def load(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> config.Config:
        try:
            return config.load(path)
        except config.ConfigError as error:
            raise click.ClickException(str(error)) from None

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option("--config", type=kind, required=required, callback=load, help="The site's gridgate.toml.")


def use_htcondor(settings: config.Config) -> None:
    """To be called before the bindings are imported, which is when they read their configuration."""
    os.environ["CONDOR_CONFIG"] = str(settings.condor.config or os.devnull)
