"""Jobs through gridgate on a Slurm cluster, beside sbatch alone and beside ARC-CE on the same cluster.

The cluster has Slurm's stock scheduling, and the lab's four x86-64 nodes, with 24 cores in all.
Each measurement has a cluster of its own.
"""

import random
import time

from benchmarks.arc import GIVE_UP_S, rate, to_their_end, warmed_up
from benchmarks.figures import Figure
from tests.lab import Credentials, Gateway, shared_folder, wait_until
from tests.lab.arc_ce import ArcCe
from tests.lab.slurm import NODES, Slurm

JOBS, SINGLE_JOBS = 200, 15
SBATCH = "sbatch --output=/dev/null --wrap=/bin/true"


def cluster():
    return Slurm([node for node in NODES.values() if node.arch == "x86_64"], settings={})


def gateway(credentials, slurm):
    return Gateway(credentials, settings=slurm.gateway_settings())


def arc_ce(credentials, slurm):
    return ArcCe(credentials, slurm=slurm, queues=["main"])


def rate_through(make_server, credentials):
    with cluster() as slurm:
        return rate(lambda _: make_server(credentials, slurm), to_their_end, JOBS, credentials)


def rate_alone(credentials):
    """At its best for separate jobs: sbatch in a shell's loop."""
    with cluster() as slurm:

        def run(count):
            slurm.run("sh", "-ec", f"for _ in $(seq {count}); do {SBATCH}; done", account=credentials.alice.account)
            wait_until(lambda: not slurm.run("squeue", "--noheader", "--format=%i"), "the jobs", GIVE_UP_S)

        run(1)
        start = time.perf_counter()
        run(JOBS)
        return JOBS / (time.perf_counter() - start)


def added_seconds(credentials):
    """The time before sbatch has the job, and after the job has ended. Slurm's own wait lies between them."""
    with cluster() as slurm, warmed_up(gateway(credentials, slurm)) as rest:
        for _ in range(SINGLE_JOBS):
            start = time.time()
            job = rest.script(f"sleep {random.uniform(0, 2):.2f}; date +%s.%N")
            rest.wait(job, "queued", "running")
            queued_at = time.time()
            rest.wait(job)
            yield queued_at - start + time.time() - float(rest.file(job, "out"))


def figures(runs, wanted):
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        if wanted(title := f"Slurm jobs finished, a second ({JOBS} jobs)"):
            rates = [
                (rate_through(gateway, credentials), rate_alone(credentials), rate_through(arc_ce, credentials))
                for _ in range(runs)
            ]
            ours, alone, through_arc = zip(*rates, strict=True)
            yield Figure(title, ours, "sbatch alone", alone, is_rate=True, goal=0.85)
            yield Figure(title, ours, "ARC-CE", through_arc, is_rate=True, goal=15)
        if wanted(title := "Added to one Slurm job (s)"):
            yield Figure(title, list(added_seconds(credentials)), goal=0.3)
