"""Whose CPU time a job costs, in the rows whose rate the machine's cores limit. The machine must be otherwise idle."""

import os
import time
from contextlib import ExitStack

import psutil

from benchmarks import arc, gram
from benchmarks.factory import Factory
from benchmarks.figures import Figure
from benchmarks.server_load import cpu_seconds
from tests.lab import Credentials, Gateway, GramClient, Pool, shared_folder

JOBS = 400
SETTLE_SECONDS = 2  # for what follows the last reply


def milliseconds_a_job(gateway, work):
    def spent():
        machine = psutil.cpu_times()
        return sum(os.times()[:4]), cpu_seconds(gateway), machine.user + machine.system + machine.irq + machine.softirq

    before = spent()
    work()
    time.sleep(SETTLE_SECONDS)
    client, ours, everyone = (1000 * (now - then) / JOBS for now, then in zip(spent(), before, strict=True))
    return {"the client": client, "gridgate": ours, "running the job": everyone - client - ours}


def figures(runs, _wanted):
    with ExitStack() as stack:
        folder = stack.enter_context(shared_folder("cpu"))
        credentials = Credentials(folder)
        gateway = stack.enter_context(Gateway(credentials, stack.enter_context(Pool())))
        fork_only = stack.enter_context(Gateway(credentials))
        globus = gram.Bench(GramClient(credentials.alice, gateway), gram.build_gramload(folder), [])
        factory = Factory(fork_only, credentials.alice.proxy)
        rows = {
            "a fork job through Globus's client": (gateway, lambda: globus.jobs_per_second("fork", JOBS)),
            "a condor job through Globus's client": (gateway, lambda: globus.jobs_per_second("condor", JOBS)),
            "a fork job on a new connection": (
                fork_only,
                lambda: factory.repeat(lambda: factory.submit(arc.JOB), JOBS),
            ),
        }
        for title, row in rows.items():
            _first, *samples = (milliseconds_a_job(*row) for _ in range(1 + runs))
            for party in samples[0]:
                yield Figure(f"CPU for {title}: {party} (ms)", [each[party] for each in samples])
