"""The soak of tests/soak, at length. GRIDGATE_SEED repeats a run's choices."""

import os
import random

from benchmarks.figures import Figure
from tests.lab import Credentials, shared_folder
from tests.soak.rounds import soak

ROUNDS = int(os.environ.get("GRIDGATE_ROUNDS", "200"))
LONGEST_SECONDS = 15


def figures(_runs, _wanted):
    seed = int(os.environ.get("GRIDGATE_SEED", random.randrange(10**6)))
    with shared_folder("soak") as folder:
        jobs = soak(Credentials(folder), seed, ROUNDS, LONGEST_SECONDS)
    yield Figure(f"Jobs and tasks with their true ends, through {ROUNDS} faults (seed {seed})", [jobs])
