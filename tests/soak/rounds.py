"""The soak: steady traffic, one fault in each round, and then an account of every job."""

import random
import sys
import time

from tests.soak import audit
from tests.soak.faults import Faults
from tests.soak.site import Site
from tests.soak.traffic import Traffic


def soak(credentials, seed, rounds, longest_seconds):
    """Return how many jobs and tasks were acknowledged. The seed decides the faults and jobs, but not the timing."""
    choices = random.Random(seed)
    with Site(credentials) as site:
        faults, waiting = Faults(site, choices), []
        with Traffic(site, seed, pause=0.8) as traffic:
            for number in range(1, rounds + 1):
                waiting = waiting or choices.sample(faults.all(), len(faults.all()))
                fault, seconds = waiting.pop(), choices.random() ** 4 * longest_seconds + 0.5
                time.sleep(choices.uniform(0.2, 2))
                print(f"{time.strftime('%X')} round {number}: {fault.__name__}, {seconds:.1f} s", file=sys.stderr)
                with fault():
                    time.sleep(seconds)
        found = [
            *audit.unfinished_jobs(site),
            *audit.wrong_results(site, traffic, faults.forgotten),
            *audit.leftovers(site),
            *audit.ill_health(site),
        ]
        assert not found, "\n".join([f"with the seed {seed}:", *found])
    return sum(len(job.runs) for job in traffic.acknowledged)
