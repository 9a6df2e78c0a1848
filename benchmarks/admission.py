"""The time that the checks add to a submission, on a pool of many slots.

The pool is generated; no daemon takes part. A job is checked twice, when it is accepted and when it is submitted, and
each figure is for both. Each job comes after a fresh reading of the pool. A site pays for a clause's first verdict
again only when its kinds of machine change.
"""

import os
import time
from copy import deepcopy

from benchmarks.figures import Figure
from benchmarks.pool_summary import pool_ads
from gateway.cli.commands.rsl import example_request
from gateway.config import Config
from gateway.languages.rsl.parser import parse
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.faults import Cause, JobError
from jobmanagers.pool_view import PoolMemory
from tests.infoprovider.ads import HEAD, NOW, summary_of

SLOTS = 50_000
REQUESTS = {
    "Plain": "",
    "Platform and size": "(platform=almalinux9)(cores=4)(min_memory=8000)",
    "Requirements and rank": """(condorsubmit=(requirements 'OpSys == "LINUX" && Memory > 2048')(rank Mips))""",
    "Refused, with the nearest on offer": "(min_memory=1048576)",
}


def milliseconds(admission, job):
    start = time.perf_counter()
    try:
        for _ in range(2):
            admission.check(job, NOW, files_ready=True)
    except JobError as error:
        if error.fault.cause is not Cause.NO_MACHINE or job.resources.memory < 2**20:
            raise
    return 1000 * (time.perf_counter() - start)


def figures(_runs, _wanted):
    os.environ["CONDOR_CONFIG"] = os.devnull
    from jobmanagers.condor.admission import Admission

    # Half of the hosts share the head node's files; the others each have a domain of their own.
    shared = {"FileSystemDomain": HEAD.filesystem_domain}
    ads = [ad | shared if ad["Mips"] % 2 else ad for ad in pool_ads(SLOTS, "mixed")]
    views = [PoolMemory(0).view(summary_of(ads))]
    for title, relations in REQUESTS.items():
        job = example_request(parse(f"&(executable=/bin/true)(directory=/tmp){relations}"), Config()).description
        first, usual = [], []
        for _ in range(200):
            admission = Admission(CondorSettings(), {}, HEAD, "user", lambda: views[0])
            first.append(milliseconds(admission, job))
            views[0] = deepcopy(views[0])
            usual.append(milliseconds(admission, job))
        yield Figure(f"Checks of a job, {SLOTS:,} slots: {title.lower()} (ms)", usual, goal=2)
        yield Figure(f"Checks of a job, {SLOTS:,} slots: {title.lower()}, the first time (ms)", first, goal=2)
