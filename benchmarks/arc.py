"""gridgate's ARC REST front end beside ARC-CE, and beside the pool with no gateway.

The two take turns, and each measurement has a server of its own, so that none pays for the jobs that the last one left
running. Every job is /bin/true, and starts as soon as its server sees fit. Only the ratios of one run mean anything.
"""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from benchmarks.figures import Figure
from benchmarks.server_load import await_quiet
from tests.lab import Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.arc_ce import ArcCe
from tests.lab.rest import Rest

GIVE_UP_S = 900
JOB = (
    '<ActivityDescription xmlns="http://www.eu-emi.eu/es/2010/12/adl"><Application><Executable><Path>/bin/true</Path>'
    "</Executable></Application></ActivityDescription>"
)


def submit(rest, jobs=1):
    """The ids. Fails unless every job was accepted."""
    records = rest.new(JOB if jobs == 1 else f"<ActivityDescriptions>{JOB * jobs}</ActivityDescriptions>")
    records = records if isinstance(records, list) else [records]
    if [record["status-code"] for record in records] != ["201"] * jobs:
        raise RuntimeError(f"not every job was accepted: {records[-1]}")
    return [record["id"] for record in records]


def await_success(rest, ids):
    while True:
        results = rest.request("POST", "/api/status", {"ids": ids, "wait": 60}).expect(200).json["results"]
        if failed := [result for result in results if result["job"]["failure"]]:
            raise RuntimeError(f"a job failed: {failed[0]}")
        if all(result["job"]["exit_code"] == 0 and result["job"]["ended_at"] for result in results):
            return


@contextmanager
def warmed_up(server):
    """Both start things for a user at their first job. The rows are about the jobs after that."""
    with server, Rest(server, server.credentials.alice) as rest:
        first = submit(rest)
        if isinstance(server, Gateway):
            await_success(rest, first)
        await_quiet(server)
        yield rest


def one_by_one(server, rest, jobs):
    for _ in range(jobs):
        submit(rest)


def in_bulk(server, rest, jobs):
    submit(rest, jobs)


def to_their_end(server, rest, jobs):
    ids = submit(rest, jobs)
    if isinstance(server, ArcCe):
        wait_until(lambda: server.finished() > jobs, "ARC-CE's jobs to finish", GIVE_UP_S)
    else:
        await_success(rest, ids)


def rate(make_server, work, jobs, credentials):
    server = make_server(credentials)
    with warmed_up(server) as rest:
        start = time.perf_counter()
        work(server, rest, jobs)
        return jobs / (time.perf_counter() - start)


def rate_through_the_pool(jobs, credentials):
    with Pool() as pool:
        return rate(partial(Gateway, pool=pool), to_their_end, jobs, credentials)


def rate_of_the_pool_alone(jobs, requirements, credentials):
    """At its best: one cluster, in the head node's file system domain."""
    with Pool() as pool, shared_folder("direct", mode=0o777) as folder:

        def run(count):
            lines = ["executable = /bin/true", "should_transfer_files = NO", f"log = {count}.log"]
            lines += [f"requirements = {requirements}", f"queue {count}"]
            pool.submit("\n".join(lines), credentials.alice.account, folder)
            log = folder / f"{count}.log"
            wait_until(lambda: log.read_text().count("(return value 0)") == count, "the pool's jobs", GIVE_UP_S)

        run(1)
        start = time.perf_counter()
        run(jobs)
        return jobs / (time.perf_counter() - start)


@dataclass(frozen=True)
class Row:
    title: str
    gridgate: Callable[[Credentials], float]
    other: Callable[[Credentials], float]
    goal: float
    other_name: str = "ARC-CE"


def beside_arc(title, work, jobs, goal):
    return Row(f"{title} ({jobs} jobs)", partial(rate, Gateway, work, jobs), partial(rate, ArcCe, work, jobs), goal)


def beside_the_pool(name, requirements, jobs=300):
    ours, theirs = partial(rate_through_the_pool, jobs), partial(rate_of_the_pool_alone, jobs, requirements)
    return Row(f"condor jobs finished ({jobs} jobs)", ours, theirs, goal=0.8, other_name=name)


ROWS = [
    beside_arc("submitted one by one, on one connection", one_by_one, 200, goal=10),
    beside_arc("submitted in one request", in_bulk, 500, goal=2),
    beside_arc("fork jobs finished", to_their_end, 200, goal=90),
    # The gateway keeps small jobs off the one big machine for their first minute. A plain cluster takes it at once.
    beside_the_pool("the pool alone, on the same 8 cores", "TARGET.TotalMemory <= 16384"),
    beside_the_pool("the pool alone, on all 12 cores", "true"),
]


def figures(runs, wanted):
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        for row in (row for row in ROWS if wanted(row.title)):
            ours, theirs = zip(*((row.gridgate(credentials), row.other(credentials)) for _ in range(runs)), strict=True)
            yield Figure(f"REST, a second: {row.title}", ours, row.other_name, theirs, is_rate=True, goal=row.goal)
