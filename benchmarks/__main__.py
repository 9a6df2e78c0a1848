"""benchmarks/run --help"""

import importlib
import multiprocessing
import os
import sys
import time
from pathlib import Path

import click

from benchmarks.figures import HEADINGS
from tests import lab
from tests.lab.network import only_loopback

PARTS = (
    "gram",
    "arc",
    "new_connections",
    "many_jobs",
    "slow_disk",
    "campaigns",
    "chain",
    "slurm",
    "cpu",
    "scale",
    "accounts",
    "accounting",
    "pool_summary",
    "slurm_summary",
    "admission",
    "access",
    "scarce",
    "commands",
    "routes",
    "features",
    "soak",
    "steady",
)


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_part(part, runs, only):
    for figure in importlib.import_module(f"benchmarks.{part}").figures(runs, lambda title: only in title):
        print_row(figure.cells())


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", type=click.IntRange(1, 25), default=3, help="Runs of each row, on each side.")
@click.option(
    "--only",
    default="",
    help="Only the rows with this in their title. Parts that measure all rows in one go ignore it.",
)
def main(parts, runs, only):
    """Start the peers, and print gridgate beside them. Needs root.

    With no part named, it runs all but soak and steady, which are long and measure no speed.
    """
    if not lab.IS_ROOT:
        raise click.ClickException("GRAM5, ARC-CE and a site's accounts need root")
    if not only_loopback():
        isolate = Path(lab.__file__).with_name("isolate")
        os.execv(isolate, [isolate, sys.executable, *sys.orig_argv[1:]])
    print_row(HEADINGS)
    print_row("---" for _ in HEADINGS)
    failed = []
    for part in parts or PARTS[:-2]:
        start = time.monotonic()
        # A reactor runs, and HTCondor's bindings read their configuration, only once in a process.
        process = multiprocessing.Process(target=print_part, args=(part, runs, only))
        process.start()
        process.join()
        click.echo(f"The part {part} took {time.monotonic() - start:.0f} s.", err=True)
        if process.exitcode:
            failed.append(part)
    if failed:
        raise click.ClickException(f"these parts failed: {', '.join(failed)}")


main()
