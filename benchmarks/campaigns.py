"""Arrays through the command line, a submit file, Python and DRMAA, beside condor_submit.

Each client is a new process, whose start is timed too. Each measurement has a pool and a gateway of its own. CPU time
is that of the client, the gateway and the whole pool. It says more than wall time on a busy machine.
"""

import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil

from benchmarks.figures import Figure
from benchmarks.many_jobs import idle_pool
from tests.lab import GRIDGATE, MACHINES, Credentials, Gateway, Pool, shared_folder, succeeded

ACCEPTED, SHORT, SHARING, WAITING = 10_000, 1000, 200, 100_000
INPUT_BYTES = 50 * 10**6
RECORDS_MB = 2  # allowed besides the input, for the calls and for the tasks' records and event logs
SETTLE_SECONDS = 3  # for the tasks to reach the schedd
TASK = '#!/bin/sh\necho "$1" > "result.$1"\n'

PYTHON = """
from gateway.client import Client, collect, command
request = command(["./task", "{{task}}"], array="1-{count}").having(inputs={inputs}, outputs=["result.{{task}}"])
with Client() as client:
    print(job := client.submit(request).id)
    if {wait}:
        collect(client, client.wait(job))
"""
DRMAA = """
import drmaa
with drmaa.Session() as session:
    template = drmaa.JobTemplate(remoteCommand="./task", args=[drmaa.JobTemplate.PARAMETRIC_INDEX, *{inputs}])
    jobs = session.runBulkJobs(template, 1, {count}, 1)
    print(jobs[0].partition(".")[0])
    if {wait}:
        for job in jobs:
            assert session.wait(job).exitStatus == 0
"""


@dataclass(frozen=True)
class Campaign:
    """Tasks that each write a file. Each `through` method returns a command, which prints the id unless it waits."""

    count: int
    inputs: tuple[str, ...] = ()
    wait: bool = False

    def submit_file(self):
        inputs = f"transfer_input_files = {', '.join(self.inputs)}\n" if self.inputs else ""
        return f"executable = task\narguments = $(Process)\n{inputs}queue {self.count}\n"

    def through_the_command_line(self):
        options = ["--array", f"1-{self.count}", "-o", "result.{task}", *(f"--input={name}" for name in self.inputs)]
        return [GRIDGATE, "run" if self.wait else "submit", *options, "--", "./task", "{task}"]

    def through_a_submit_file(self):
        return [GRIDGATE, "run" if self.wait else "submit", "--file", "tasks.sub"]

    def through_python(self):
        return [sys.executable, "-c", PYTHON.format(**vars(self))]

    def through_drmaa(self):
        return [sys.executable, "-c", DRMAA.format(**vars(self))]


WAYS = {
    "the command line": Campaign.through_the_command_line,
    "a submit file": Campaign.through_a_submit_file,
    "Python": Campaign.through_python,
    "DRMAA": Campaign.through_drmaa,
}


class Site:
    """A pool, perhaps with a gateway, and a user's folder that has a campaign's files."""

    def __init__(self, user, pool, gateway, folder, spools):
        self.user, self.pool, self.gateway, self.folder, self.spools = user, pool, gateway, folder, spools

    def run(self, *command):
        environment = self.user.environment | {"GRIDGATE_CE": self.gateway.url, "XDG_STATE_HOME": str(self.folder)}
        return succeeded(self.user.run(*command, cwd=self.folder, env=environment, timeout=900)).stdout.strip()

    def measure(self, work):
        """Return the wall time and the CPU time of a function."""
        start, cpu = time.perf_counter(), self._cpu_seconds()
        work()
        return {"wall": time.perf_counter() - start, "CPU": self._cpu_seconds() - cpu}

    def memory_mib(self):
        """Return the memory of all the gateway's processes, with shared pages counted once."""
        total = 0
        for process in _processes(self.gateway):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 2**20

    def stored_bytes(self):
        usage = subprocess.check_output(["du", "-scB1", self.spools, self.gateway.state_dir])
        return int(usage.split()[-2])

    def _cpu_seconds(self):
        total = sum(os.times()[:4])
        for process in [*_processes(self.pool), *(_processes(self.gateway) if self.gateway else [])]:
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total


def _processes(server):
    top = psutil.Process(server.process.pid)
    return [top, *top.children(recursive=True)]


@contextmanager
def site_for(campaign, credentials, has_gateway=True):
    """Start a site. Jobs run there only if the campaign waits for them, and then on one machine with eight cores."""
    with ExitStack() as stack:
        pool = stack.enter_context(Pool([MACHINES["linux-a"]]) if campaign.wait else idle_pool())
        folder, spools = (stack.enter_context(shared_folder(name, mode=0o777)) for name in ("campaign", "spools"))
        (folder / "task").write_text(TASK)
        (folder / "task").chmod(0o755)
        (folder / "tasks.sub").write_text(campaign.submit_file())
        for name in campaign.inputs:
            (folder / name).write_bytes(random.Random(name).randbytes(INPUT_BYTES))
        site = Site(credentials.alice, pool, None, folder, spools)
        if has_gateway:
            settings = {"gateway": {"spool_dir": spools / "{account}"}}
            site.gateway = stack.enter_context(Gateway(credentials, pool, settings))
            # An account's first job starts its agent and worker.
            site.run(GRIDGATE, "cancel", "--remove", site.run(GRIDGATE, "submit", "--", "/bin/true"))
        yield site
        if campaign.wait:
            assert len([path for path in folder.glob("result.*") if path.read_text()]) == campaign.count


def time_directly(campaign, credentials):
    with site_for(campaign, credentials, has_gateway=False) as site:

        def work():
            log = "log = tasks.log\n" if campaign.wait else ""
            site.pool.submit(log + campaign.submit_file(), site.user.account, site.folder)
            if campaign.wait:
                subprocess.run(
                    ["condor_wait", site.folder / "tasks.log"],
                    env=site.pool.environment,
                    check=True,
                    stdout=subprocess.DEVNULL,
                )

        return site.measure(work)


def time_through(way, campaign, credentials):
    with site_for(campaign, credentials) as site:
        return site.measure(lambda: site.run(*WAYS[way](campaign)))


def timed_rows(title, campaign, goal, credentials, runs, ways):
    samples = defaultdict(list)
    for _ in range(runs):
        samples[None].append(time_directly(campaign, credentials))
        for way in ways:
            samples[way].append(time_through(way, campaign, credentials))
    for way in ways:
        for clock in ("wall", "CPU"):
            ours, theirs = ([each[clock] for each in samples[key]] for key in (way, None))
            row = f"{title}, through {way}: {clock} time (s)"
            yield Figure(row, ours, "condor_submit", theirs, goal=goal if clock == "wall" else None)


def sharing_an_input(way, credentials):
    """The network has only loopback and no task runs, so nearly all of its traffic is the upload."""
    campaign, megabytes = Campaign(SHARING, ("input",)), {}
    with site_for(campaign, credentials) as site:
        for turn, limit in (("", INPUT_BYTES / 1e6 + RECORDS_MB), (" the second time", RECORDS_MB)):
            sent, stored = psutil.net_io_counters().bytes_sent, site.stored_bytes()
            site.run(*WAYS[way](campaign))
            megabytes[f"sent{turn} (MB)", limit] = (psutil.net_io_counters().bytes_sent - sent) / 1e6
            time.sleep(SETTLE_SECONDS)
            megabytes[f"stored{turn} (MB)", limit] = (site.stored_bytes() - stored) / 1e6
    return megabytes


def waiting(way, credentials):
    campaign = Campaign(WAITING)
    with site_for(campaign, credentials) as site:
        before = site.memory_mib()
        job = site.run(*WAYS[way](campaign))
        time.sleep(SETTLE_SECONDS)
        assert f"{WAITING}" in site.run(GRIDGATE, "status", "--json", job)
        seconds = sorted(site.measure(lambda: site.run(GRIDGATE, "status", job))["wall"] for _ in range(5))
        return {
            ("the gateway's memory grows by (MiB)", 100): site.memory_mib() - before,
            ("the gateway's memory in all (MiB)", None): site.memory_mib(),
            ("`gridgate status` (s)", 0.2): seconds[2],
        }


def lone_rows(title, measure, credentials, runs, ways):
    for way in ways:
        samples = [measure(way, credentials) for _ in range(runs)]
        for what, goal in samples[0]:
            yield Figure(f"{title}, through {way}: {what}", [each[what, goal] for each in samples], goal=goal)


def figures(runs, wanted):
    rows = {
        f"{ACCEPTED:,} tasks accepted": (timed_rows, Campaign(ACCEPTED), 2),
        f"{SHORT:,} short tasks, until the results are home": (timed_rows, Campaign(SHORT, wait=True), 1 / 1.2),
        f"{SHARING} tasks with one input of 50 MB": (lone_rows, sharing_an_input),
        f"{WAITING:,} waiting tasks": (lone_rows, waiting),
    }
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        for title, (make_rows, *arguments) in rows.items():
            if ways := [way for way in WAYS if wanted(f"{title}, through {way}")]:
                yield from make_rows(title, *arguments, credentials, runs, ways)
