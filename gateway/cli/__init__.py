"""The `gridgate` command. Each subcommand is the `command` of the module with its name."""

import importlib

import click

COMMANDS = ("admin", "check", "demo", "info", "init", "rsl", "serve")


class LazyGroup(click.Group):
    """Imports only the subcommand that is run, so that a client command never pays for the server."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gridgate")
def main() -> None:
    """The front door of a cluster: grid jobs on its head node or in its HTCondor pool."""
