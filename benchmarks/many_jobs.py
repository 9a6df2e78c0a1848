"""Thousands of separate jobs on their way into the schedd's queue and out of it, beside HTCondor's own commands.

The pool has HTCondor's stock timing, and no negotiator, so that no job starts. Each measurement has a pool of its own.
CPU time is that of the gateway, the schedd and the client together. It says more than wall time on a busy machine.
"""

import os
import re
import shutil
import time
from collections import defaultdict
from contextlib import contextmanager

import psutil

from benchmarks.figures import Figure
from benchmarks.server_load import await_quiet, cpu_seconds
from tests.lab import Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.pool import STOCK_TIMING
from tests.lab.rest import Rest

JOBS = 3000
BULK = 500
GIVE_UP_S = 900
# The records of the schedd's job_queue.log that add a job and that delete one.
ADDED, DELETED = 101, 102

PLAIN = "<Application><Executable><Path>/bin/echo</Path><Argument>{number}</Argument></Executable></Application>"
PILOT = (
    "<ActivityIdentification><Name>pilot-{number}</Name></ActivityIdentification>"
    "<Application><Executable><Path>/bin/echo</Path><Argument>-id</Argument><Argument>{number}</Argument></Executable>"
    "<Output>pilot.out</Output><Error>pilot.err</Error>"
    "<Environment><Name>PILOT_ID</Name><Value>{number}</Value></Environment></Application>"
    "<Resources><IndividualPhysicalMemory>1073741824</IndividualPhysicalMemory><WallTime>3600</WallTime></Resources>"
)
PLAIN_LINES = "executable = /bin/echo\narguments = $(Process)\n"
PILOT_LINES = """
    executable = /bin/echo
    arguments = -id $(Process)
    initialdir = $(Process)
    output = pilot.out
    error = pilot.err
    log = pilot.log
    environment = PILOT_ID=$(Process)
    x509userproxy = ../proxy
    request_memory = 1024
    allowed_job_duration = 3600
"""


class Meter:
    """Measures how long the schedd's queue takes to change, and the CPU time that this costs."""

    def __init__(self, pool, gateway=None):
        self._pool, self._gateway = pool, gateway
        (self._schedd,) = (child for child in pool.children() if "schedd" in child.name())
        self.seconds = {}

    @contextmanager
    def until(self, record, jobs, queue_length):
        """Follow the schedd's own log, because to ask it again and again would slow it down."""
        with (self._pool.folder / "spool/job_queue.log").open("rb") as log:
            log.seek(0, os.SEEK_END)
            start, cpu_before = time.perf_counter(), self._cpu_seconds()
            yield
            text = b""
            while jobs > 0:
                assert time.perf_counter() < start + GIVE_UP_S, f"{jobs} jobs are still awaited"
                time.sleep(0.01)
                lines, _, text = (text + log.read()).rpartition(b"\n")
                jobs -= len(re.findall(rb"\n%d [1-9]\d*\.\d" % record, b"\n" + lines))
        assert f"Total for all users: {queue_length} jobs" in self._pool.run("condor_q", "-totals")
        self.seconds[record, "wall"] = time.perf_counter() - start
        self.seconds[record, "CPU"] = self._cpu_seconds() - cpu_before

    def _cpu_seconds(self):
        gateway = cpu_seconds(self._gateway) if self._gateway else 0
        return gateway + sum(sum(process.cpu_times()[:4]) for process in (self._schedd, psutil.Process()))


def idle_pool():
    return Pool(daemons=["COLLECTOR", "SCHEDD"], settings=STOCK_TIMING)


def submit(rest, adl, numbers, query):
    jobs = "".join(f"<ActivityDescription>{adl.format(number=number)}</ActivityDescription>" for number in numbers)
    records = rest.new(
        f'<ActivityDescriptions xmlns="http://www.eu-emi.eu/es/2010/12/adl">{jobs}</ActivityDescriptions>', query
    )
    assert {record["status-code"] for record in records} == {"201"}, records[-1]
    return [record["id"] for record in records]


def await_state(rest, ids, state):
    def have_reached_it():
        return {record["state"] for record in rest.action("status", *ids)} == {state}

    wait_until(have_reached_it, f"all jobs to be {state}", GIVE_UP_S)


def through_the_gateway(credentials, adl):
    with (
        idle_pool() as pool,
        shared_folder("spools", mode=0o777) as spools,
        Gateway(credentials, pool, {"gateway": {"spool_dir": spools / "{account}"}}) as gateway,
        Rest(gateway, credentials.alice) as rest,
    ):
        query = f"delegation_id={rest.delegate()}" if adl is PILOT else ""
        # The first jobs start the agent and its worker.
        await_state(rest, submit(rest, adl, range(2), query), "QUEUING")
        await_quiet(gateway)
        meter, ids = Meter(pool, gateway), []
        with meter.until(ADDED, JOBS, queue_length=JOBS + 2):
            for first in range(0, JOBS, BULK):
                ids += submit(rest, adl, range(first, first + BULK), query)
        await_state(rest, ids, "QUEUING")
        with meter.until(DELETED, JOBS, queue_length=2):
            for first in range(0, JOBS, BULK):
                rest.action("kill", *ids[first : first + BULK])
        await_state(rest, ids, "KILLED")
        return meter.seconds


def directly(credentials, lines):
    user = credentials.alice
    with idle_pool() as pool, shared_folder("direct", mode=0o777) as folder:
        for number in range(JOBS):
            (folder / str(number)).mkdir()
            (folder / str(number)).chmod(0o777)
        shutil.chown(shutil.copy(user.proxy, folder / "proxy"), user.account)
        pool.submit(f"{lines}queue 2", user.account, folder)
        meter = Meter(pool)
        with meter.until(ADDED, JOBS, queue_length=JOBS + 2):
            cluster = pool.submit(f"{lines}queue {JOBS}", user.account, folder)
        with meter.until(DELETED, JOBS, queue_length=2):
            pool.run("condor_rm", str(cluster), account=user.account)
        return meter.seconds


ROWS = {"jobs with different arguments": (PLAIN, PLAIN_LINES), "pilots with a proxy": (PILOT, PILOT_LINES)}
STEPS = {ADDED: ("into the queue", "one condor_submit"), DELETED: ("cancelled", "one condor_rm")}


def figures(runs, wanted):
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        for title in filter(wanted, ROWS):
            adl, lines = ROWS[title]
            samples = defaultdict(list)
            for _ in range(runs):
                ours, theirs = through_the_gateway(credentials, adl), directly(credentials, lines)
                for key, seconds in ours.items():
                    samples[key].append((seconds, theirs[key]))
            for (record, clock), pairs in samples.items():
                step, command = STEPS[record]
                ours, theirs = zip(*pairs, strict=True)
                goal = 1 / 4 if clock == "wall" else None
                yield Figure(f"{JOBS:,} {title}, {step}: {clock} time (s)", ours, command, theirs, goal=goal)
