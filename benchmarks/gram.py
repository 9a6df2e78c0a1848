"""gridgate beside GRAM5, under Globus's own clients.

Both servers are up throughout, share one pool and take turns, so that the machine's moods touch them alike. Only the
ratios of one run mean anything.
"""

import filecmp
import json
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from tests.lab import Credentials, Gateway, Gram5, GramClient, shared_folder, succeeded
from tests.lab.gram5 import pool_for_gram5

JOBS = 300
IN_FLIGHT = 8
CROWD = 50
KIB = 1024
MIB = 1024 * KIB
GIVE_UP_S = 900


@dataclass(frozen=True)
class Bench:
    """The measurements, on one server. Each fails unless the work was really done."""

    client: GramClient
    gramload: Path
    crowd: list

    def seconds_for_one_job(self, service):
        return self._load(service, jobs=1)["seconds"]

    def seconds_added_to_a_condor_job(self):
        """At most: until the job is in the queue, and from its last act until DONE. For GRAM5, the whole job."""
        if isinstance(self.client.server, Gram5):
            return self.seconds_for_one_job("condor")
        with shared_folder("clock", mode=0o777) as folder:
            request = f"&(executable=/bin/date)(arguments='+%s.%N')(stdout={folder}/ended)"
            succeeded(self.client.globusrun(request, service="condor"))
            after = time.time() - float((folder / "ended").read_text())
        start = time.perf_counter()
        self.client.submit("&(executable=/bin/true)", service="condor")
        return time.perf_counter() - start + after

    def jobs_per_second(self, service, jobs):
        return self._load(service, jobs)["done_per_s"]

    def jobs_per_second_from_the_crowd(self, jobs_each):
        start = time.perf_counter()
        with ThreadPoolExecutor(len(self.crowd)) as clients:
            loads = list(clients.map(lambda user: self._load("fork", jobs_each, user, in_flight=1), self.crowd))
        return sum(load["done"] for load in loads) / (time.perf_counter() - start)

    def _load(self, service, jobs, user=None, in_flight=IN_FLIGHT):
        command = [self.gramload, self.client.server.contact(service), jobs, in_flight, "&(executable=/bin/true)"]
        return json.loads(succeeded((user or self.client.user).run(*command, timeout=GIVE_UP_S)).stdout)

    def seconds_to_stage_in(self, files, size):
        with shared_folder("from") as source, shared_folder("to", mode=0o777) as target:
            names = [str(number) for number in range(files)]
            for name in names:
                (source / name).write_bytes(os.urandom(size))
            # Short names and one variable keep 1,000 pairs under the protocol's 64,000 bytes.
            pairs = "".join(f"($(S)/{name} {name})" for name in names)
            rsl = (
                f"&(executable=/bin/true)(directory={target})"
                f"(rsl_substitution=(S $(GLOBUSRUN_GASS_URL){source}))(file_stage_in={pairs})"
            )

            start = time.perf_counter()
            succeeded(self.client.globusrun("-s", rsl, timeout=GIVE_UP_S))
            seconds = time.perf_counter() - start

            arrived, _, _ = filecmp.cmpfiles(source, target, names, shallow=False)
            assert arrived == names, f"only {len(arrived)} of {files} files arrived whole"
            return seconds


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[[Bench], float]
    goal: float | None
    is_rate: bool = False
    samples: int = 1  # for each run


def latency(service, goal, samples=1):
    measure = partial(Bench.seconds_for_one_job, service=service)
    return Row(f"One {service} job, submit to DONE (s)", measure, goal, samples=samples)


def rate(service, jobs):
    title = f"{service.capitalize()} jobs a second ({jobs} jobs, {IN_FLIGHT} in flight)"
    return Row(title, partial(Bench.jobs_per_second, service=service, jobs=jobs), goal=10, is_rate=True)


def staging(title, files, size, goal):
    return Row(f"Stage in {title} (s)", partial(Bench.seconds_to_stage_in, files=files, size=size), goal)


ROWS = [
    latency("fork", goal=75, samples=7),  # So short a time varies by a third from one job to the next.
    rate("fork", jobs=JOBS),
    Row(
        f"Fork jobs a second ({CROWD} identities, {JOBS // CROWD} jobs each)",
        partial(Bench.jobs_per_second_from_the_crowd, jobs_each=JOBS // CROWD),
        goal=5,
        is_rate=True,
    ),
    latency("condor", goal=None),
    Row("Time added to one condor job, beside GRAM5's whole (s)", Bench.seconds_added_to_a_condor_job, goal=20),
    rate("condor", jobs=JOBS),
    rate("condor", jobs=50),  # a burst, in which the pool's cycle and GRAM5's poll count for more
    staging("1,000 files of 1 KiB", files=1000, size=KIB, goal=2),
    staging("one file of 512 MiB", files=1, size=512 * MIB, goal=1),
]


def build_gramload(folder):
    libraries = ["globus-gram-client", "globus-common"]
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", *libraries], text=True).split()
    subprocess.check_call(["cc", "-O2", Path(__file__).with_name("gramload.c"), "-o", folder / "gramload", *flags])
    return folder / "gramload"


def start_benches(stack):
    """gridgate's, then GRAM5's."""
    folder = stack.enter_context(shared_folder("bench"))
    gramload = build_gramload(folder)
    credentials = Credentials(folder)
    crowd = [credentials.new_user(f"Number {number}", credentials.alice.account) for number in range(CROWD)]
    with credentials.grid_mapfile.open("a") as mapfile:
        mapfile.writelines(f'"{user.subject}" {user.account}\n' for user in crowd)
    # Both use the one pool, whose daemons predate a check that gridgate's bindings make by default.
    pool = stack.enter_context(pool_for_gram5(settings={"SEC_FS_ENFORCE_CHANNEL_BINDING": "false"}))
    for kind in (Gateway, Gram5):
        bench = Bench(GramClient(credentials.alice, stack.enter_context(kind(credentials, pool))), gramload, crowd)
        # Both start a process for a user at their first job. The rows are about the jobs after that.
        bench.seconds_for_one_job("fork")
        yield bench


def figures(runs, wanted):
    with ExitStack() as stack:
        benches = list(start_benches(stack))
        for row in (row for row in ROWS if wanted(row.title)):
            turns = ([row.measure(bench) for bench in benches] for _ in range(runs * row.samples))
            ours, theirs = zip(*turns, strict=True)
            yield Figure(row.title, ours, "GRAM5", theirs, row.is_rate, row.goal)
