"""A long steady load, to see whether memory, descriptors or processes grow. Needs root.

tests/lab/enter python -m benchmarks.steady [--minutes N]
"""

import statistics
import time
from contextlib import suppress

import click
import psutil

from benchmarks.load import Load
from tests.lab import Credentials, Gateway, Pool, shared_folder

SAMPLE_SECONDS = 5
PARTS = 6


def footprint(gateway):
    """Of the launcher and all below it."""
    launcher = psutil.Process(gateway.process.pid)
    memory = descriptors = processes = 0
    for process in [launcher, *launcher.children(recursive=True)]:
        with suppress(psutil.Error):
            memory += process.memory_info().rss / 2**20
            descriptors += process.num_fds()
            processes += 1
    return memory, descriptors, processes


def steady(minutes):
    """The median footprint in each sixth of the time, and the number of jobs."""
    with shared_folder("steady", mode=0o777) as folder, Pool() as pool:
        credentials = Credentials(folder)
        # Jobs must also expire within the run, as they do in a long life.
        with Gateway(credentials, pool, {"gateway": {"retention_seconds": 120}}) as gateway:
            samples = []
            with Load(gateway, [credentials.alice, credentials.bob], folder / "runs", 0.8, condor_share=0.1) as load:
                for _ in range(minutes * 60 // SAMPLE_SECONDS):
                    time.sleep(SAMPLE_SECONDS)
                    samples.append(footprint(gateway))
            size = len(samples) // PARTS
            parts = [samples[start : start + size] for start in range(0, size * PARTS, size)]
            return [list(map(statistics.median, zip(*part, strict=True))) for part in parts], len(load.acknowledged)


@click.command()
@click.option("--minutes", type=click.IntRange(1, 600), default=60, show_default=True)
def main(minutes):
    parts, jobs = steady(minutes)
    click.echo(f"{jobs} jobs in {minutes} minutes. Medians of each sixth:")
    for memory, descriptors, processes in parts:
        click.echo(f"{memory:.1f} MiB, {descriptors:.0f} descriptors, {processes:.0f} processes")


if __name__ == "__main__":
    main()
