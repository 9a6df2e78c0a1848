"""A long steady load, to see whether memory, descriptors or processes grow."""

import time
from contextlib import suppress

import psutil

from benchmarks.figures import Figure
from tests.lab import Credentials, shared_folder
from tests.soak.site import Site
from tests.soak.traffic import Traffic

MINUTES = 60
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


def figures(_runs, _wanted):
    samples = []
    with (
        shared_folder("steady") as folder,
        # Jobs must also expire within the run, as they do in a long life.
        Site(Credentials(folder), retention_seconds=120) as site,
        Traffic(site, seed=1, pause=0.8) as load,
    ):
        for _ in range(MINUTES * 60 // SAMPLE_SECONDS):
            time.sleep(SAMPLE_SECONDS)
            samples.append(footprint(site.gateway))
    size = len(samples) // PARTS
    # The first sixth is left out, since the gateway's caches are still filling.
    early, late = (zip(*part, strict=True) for part in (samples[size : 2 * size], samples[-size:]))
    for what, last, first in zip(["MiB", "descriptors", "processes"], late, early, strict=True):
        yield Figure(f"The end of {MINUTES} minutes and {len(load.acknowledged):,} jobs: {what}", last, "early", first)
