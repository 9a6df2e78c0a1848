"""How long a big job waits when small jobs came first, with and without the gateway's care for scarce machines.

The pool has stock negotiator ranks, linux-a (8 cores, 16 GiB) and linux-big (4 cores, 64 GiB). Six jobs of 500 MiB
that rank by Mips start, and then comes a job that needs 32 GiB and 4 cores.
"""

from dataclasses import replace

from benchmarks.figures import Figure
from tests.lab import MACHINES, Credentials, Gateway, GramClient, Pool, shared_folder
from tests.lab.pool_user import PoolUser

TWO_MACHINES = [MACHINES["linux-a"], replace(MACHINES["linux-big"], gpus=0)]
SMALL_SECONDS = 20


def measure(credentials, settings):
    with (
        Pool(TWO_MACHINES) as pool,
        Gateway(credentials, pool, {"condor": settings}) as gateway,
        shared_folder("work", mode=0o777) as folder,
    ):
        user = PoolUser(GramClient(credentials.alice, gateway), folder)
        request = "(min_memory=500)(condorsubmit=(rank Mips))"
        jobs = [user.submit(request, f"exec sleep {SMALL_SECONDS}") for _ in range(6)]
        for job in jobs:
            job.reach("running")
        big = user.submit("(min_memory=32768)(cores=4)", "sleep 1").reach("done")
    return big["started_at"] - big["submitted_at"]


def figures(runs, _wanted):
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        ours, without = ([measure(credentials, site) for _ in range(runs)] for site in ({}, {"scarce_wait_seconds": 0}))
    yield Figure(f"A big job's wait behind six small ones of {SMALL_SECONDS} s (s)", ours, "with no care", without)
