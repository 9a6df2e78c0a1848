"""A site with 2,000 real accounts and 50,000 jobs in the pool. The accounts exist only in a mount namespace."""

import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.scale import NEVER
from tests.lab import MACHINES, Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.issuer import Issuer
from tests.lab.pool import STOCK_TIMING
from tests.lab.rest import Rest

ACCOUNTS = int(os.environ.get("GRIDGATE_ACCOUNTS", "2000"))
JOBS_EACH, RUNNING, FIRST_UID = 25, 8, 70_000
REST_SECONDS, IDLE_SECONDS = 20, 120
CLONE_NEWNS = 0x20000


def add_accounts(folder):
    names, passwd = [f"many{number}" for number in range(ACCOUNTS + RUNNING)], Path("/etc/passwd").read_text()
    for uid, name in enumerate(names, FIRST_UID):
        (folder / name).mkdir()
        os.chown(folder / name, uid, 100)
        passwd += f"{name}:x:{uid}:100::{folder / name}:/bin/sh\n"
    (folder / "passwd").write_text(passwd)
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", folder / "passwd", "/etc/passwd"], check=True)
    return names


def total(top, measure):
    top, amount = psutil.Process(top.pid), 0
    for process in [top, *top.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            amount += measure(process)
    return amount


def cpu_seconds(top):
    """With that of the processes that have ended."""
    return total(top, lambda process: sum(process.cpu_times()[:4]))


def memory_mib(gateway):
    return total(gateway.process, lambda process: process.memory_full_info().pss) / 2**20


class Site:
    def __init__(self, gateway, issuer):
        self.gateway, self.issuer = gateway, issuer

    def rest(self, name):
        return Rest(self.gateway, token=self.issuer.token(sub=name))

    def submit_waiting(self, name, count=JOBS_EACH):
        with self.rest(name) as rest:
            results = rest.request("POST", "/api/jobs", {"jobs": [{"description": NEVER}] * count}).json["results"]
            return rest.wait(results[-1]["id"], "queued")["id"]

    def cpu_of_a_job(self, name):
        """An agent's worker is killed with it, so its time is read while it lives."""
        before = cpu_seconds(self.gateway.process)
        self.submit_waiting(name, 1)
        return cpu_seconds(self.gateway.process) - before

    def seconds_until_seen(self, name, job, go):
        """From the moment at which HTCondor logs the job's end."""
        with self.rest(name) as rest:
            go.touch()
            assert rest.wait(job)["exit_code"] == 0
            return time.time() - (self.gateway.state_dir / f"accounts/{name}/condor/{job}.log").stat().st_mtime

    def restart(self, name, job):
        """Return the seconds until a status and a submission are served, and the most agents in the next 20 s."""
        self.gateway.stop()
        start, agents = time.perf_counter(), 0
        self.gateway.start()
        with self.rest(name) as rest:
            assert rest.job(job)["state"] == "queued"
            rest.submit(NEVER)
        seconds = time.perf_counter() - start
        while time.perf_counter() < start + REST_SECONDS:
            agents = max(agents, len(self.gateway.processes("gateway.agent")))
            time.sleep(0.2)
        return seconds, agents


def figures(runs, _wanted):
    full = f"{ACCOUNTS:,} accounts, {ACCOUNTS * JOBS_EACH:,} jobs"
    with shared_folder("accounts") as folder:
        names, credentials = add_accounts(folder), Credentials(folder)
        machine = replace(MACHINES["linux-a"], partitionable=False)  # so that one cycle starts all the running jobs
        with Issuer(credentials) as issuer, Pool([machine], settings=STOCK_TIMING) as pool:
            settings = {"tokens": issuer.settings(subjects={name: name for name in names})}
            with Gateway(credentials, pool, settings) as gateway:
                site, running = Site(gateway, issuer), {}
                for name in names[:RUNNING]:
                    with site.rest(name) as rest:
                        running[name] = rest.script(
                            f"until [ -e {folder}/go-{name} ]; do sleep 1; done", "(min_memory=128)"
                        )
                for name, job in running.items():
                    with site.rest(name) as rest:
                        rest.wait(job, "running")
                wait_until(lambda: not gateway.processes("gateway.agent"), "the agents to end")
                empty = memory_mib(gateway)
                with ThreadPoolExecutor(4) as clients:
                    *_, last = clients.map(site.submit_waiting, names[RUNNING:])
                time.sleep(REST_SECONDS)
                yield Figure(
                    f"{full}: memory for each account (MiB)", [(memory_mib(gateway) - empty) / ACCOUNTS], goal=2
                )
                yield Figure(f"{full}: agents at rest", [len(gateway.processes("gateway.agent"))], goal=0)

                serving, agents = zip(*(site.restart(names[-1], last) for _ in range(runs)), strict=True)
                yield Figure(f"{full}: from a restart to a status and a submission (s)", serving, goal=5)
                yield Figure(f"{full}: the most agents after a restart", agents)

                (schedd,) = (child for child in pool.children() if "schedd" in child.name())
                before = cpu_seconds(gateway.process), cpu_seconds(schedd)
                time.sleep(IDLE_SECONDS)
                yield Figure(
                    f"{full}: idle CPU (%)", [(cpu_seconds(gateway.process) - before[0]) / IDLE_SECONDS * 100], goal=3
                )
                yield Figure(
                    f"{full}: the schedd's CPU meanwhile (%)", [(cpu_seconds(schedd) - before[1]) / IDLE_SECONDS * 100]
                )

                first_and_second = [(site.cpu_of_a_job(name), site.cpu_of_a_job(name)) for name in names[RUNNING:][:9]]
                added = [first - second for first, second in first_and_second]
                yield Figure(f"{full}: CPU added to a quiet account's first job (s)", added, goal=0.1)
                seen = [site.seconds_until_seen(name, job, folder / f"go-{name}") for name, job in running.items()]
                yield Figure(f"{full}: from a job's end until its owner sees it (s)", seen, goal=1)
