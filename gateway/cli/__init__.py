"""The `gridgate` command. Each subcommand is the `command` of its module in `commands`."""

import gc
import importlib
import io
import os
import sys

import click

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
        "proxy": "Make a proxy from your certificate.",
        "info": "Show what a site's pool is made of.",
        "sites": "List the sites that a central collector knows.",
        "rsl": "Check a request.",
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
