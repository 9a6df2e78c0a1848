"""The `gridgate` command. Each subcommand is the `command` of its module in `commands`."""

import gc
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

SECTIONS = {
    "Jobs": {
        "run": "Run a job, show its output and exit with its code.",
        "submit": "Start a job and print its id.",
        "attach": "Go on with a job as `run` would.",
        "jobs": "List your jobs, or an array's tasks.",
        "status": "Show where jobs stand.",
        "why": "Say why a job is waiting, or why it failed.",
        "wait": "Wait for jobs to end.",
        "output": "Show or follow a job's output.",
        "get": "Fetch a job's files.",
        "rerun": "Run again what has failed.",
        "hold": "Keep jobs from running.",
        "release": "Let held jobs run.",
        "cancel": "Cancel jobs, or remove them altogether.",
    },
    "Before a job": {
        "proxy": "Make a proxy from your certificate, or show your credential.",
        "info": "Show what a site's pool is made of.",
        "sites": "List your named sites, or those that a collector knows.",
        "rsl": "Check a request.",
        "completion": "Print a script for Tab completion in your shell.",
    },
    "Running a gateway": {
        "demo": "See it all work, on a throwaway gateway.",
        "init": "Write the settings of a site, or of a trial.",
        "check": "Find what is wrong with a site's set-up.",
        "serve": "Run the gateway in the foreground.",
        "admin": "Manage the running gateway.",
        "rank": "Print negotiator settings that spare scarce machines.",
        "routes": "Print routes to the sites for HTCondor's job router.",
    },
}
COMMANDS = tuple(name for section in SECTIONS.values() for name in section)
COMPLETE_VARIABLE = "_GRIDGATE_COMPLETE"

# What other tools call our commands.
_OTHER_NAMES = {
    "jobs": "ls list ps q queue",
    "cancel": "rm kill stop remove delete clean",
    "output": "log logs cat tail",
    "get": "fetch download",
    "rerun": "retry restart resubmit",
    "info": "platforms",
    "proxy": "login whoami",
    "--help": "help",
    "--version": "version",
}


class LazyGroup(click.Group):
    """Imports only the subcommand that is run, so that help and the client's commands do not load the server."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        gc.freeze()  # Searching the imported modules for garbage at the exit would take a tenth of a short command.
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            from difflib import get_close_matches

            word = error.command_name.lower()
            meant = [name for name, others in _OTHER_NAMES.items() if word in others.split()]
            meant += get_close_matches(word, COMMANDS, n=1)
            advice = f"Did you mean {meant[0]!r}?" if meant else ""
            raise click.UsageError(f"{error.message} {advice}".strip(), ctx) from None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if COMPLETE_VARIABLE in os.environ:
            importlib.import_module(f"{__name__}.suggestions")  # It corrects how click treats the shells' words.
        return super().main(*args, **kwargs)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        summaries = (each for section in SECTIONS.values() for each in section.items())
        commands = [CompletionItem(name, help=summary) for name, summary in summaries if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gridgate")
def main() -> None:
    """Run grid jobs on a cluster's head node or in its HTCondor pool or Slurm cluster.

    \b
    gridgate run --ce https://ce.example.org:8443 --platform macos -- uname -a
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed when the command started.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Escape what it cannot encode, as stderr does.
