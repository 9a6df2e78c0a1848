"""How long a big job waits when small jobs came first, with and without the gateway's care for scarce machines.

    tests/lab/enter python -m benchmarks.scarce [--small-seconds N] [--runs N]

The pool has stock negotiator ranks, linux-a (8 cores, 16 GiB) and linux-big (4 cores, 64 GiB). Six jobs of 500 MiB
that rank by Mips start, and then comes a job that needs 32 GiB and 4 cores.
"""

import statistics
from dataclasses import replace

import click
from rich import box
from rich.console import Console
from rich.table import Table

from tests.lab import MACHINES, Credentials, Gateway, GramClient, Pool, shared_folder
from tests.lab.pool_user import PoolUser

TWO_MACHINES = [MACHINES["linux-a"], replace(MACHINES["linux-big"], gpus=0)]
SITES = {"Without (scarce_wait_seconds = 0)": {"scarce_wait_seconds": 0}, "With (the default)": {}}


def measure(credentials, settings, small_seconds):
    """How many small jobs took the big machine, their longest wait, and the big job's wait."""
    with (
        Pool(TWO_MACHINES) as pool,
        Gateway(credentials, pool, {"condor": settings}) as gateway,
        shared_folder("work", mode=0o777) as folder,
    ):
        user = PoolUser(GramClient(credentials.alice, gateway), folder)
        request = "(min_memory=500)(condorsubmit=(rank Mips))"
        jobs = [user.submit(request, f"exec sleep {small_seconds}") for _ in range(6)]
        small = [job.reach("running") for job in jobs]
        big = user.submit("(min_memory=32768)(cores=4)", "sleep 1").reach("done")
    return sum(job["host"] == "linux-big.example" for job in small), max(map(wait, small)), wait(big)


def wait(job):
    return job["started_at"] - job["submitted_at"]


@click.command(context_settings={"show_default": True})
@click.option("--small-seconds", type=click.IntRange(10, 80), default=30, help="How long each small job runs.")
@click.option("--runs", type=click.IntRange(1, 25), default=3)
def main(small_seconds, runs):
    """Print the medians."""
    table = Table("", "Small jobs on linux-big", "Their longest wait (s)", "The big job's wait (s)", box=box.MARKDOWN)
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        for title, settings in SITES.items():
            results = [measure(credentials, settings, small_seconds) for _ in range(runs)]
            table.add_row(title, *(f"{statistics.median(column):.3g}" for column in zip(*results, strict=True)))
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
