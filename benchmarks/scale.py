"""A gateway that remembers very many jobs, beside the same gateway when it was empty."""

import sqlite3
import time
from collections import defaultdict
from contextlib import closing

import psutil

from benchmarks.figures import Figure
from tests.lab import Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.gram_wire import GramWire
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)(queue=fork)"
NEVER = "&(executable=/bin/true)(condorsubmit=(requirements 'time() < 0'))"
IDLE_SECONDS = 120  # two of the gateway's slowest cycles
BULK = 500
STORED, WAITING = 100_000, 10_000
FULL = f"{STORED:,} jobs stored, {WAITING:,} waiting"


def latencies(gateway, user, job):
    samples = defaultdict(list)

    def timed(name, call, argument):
        start = time.perf_counter()
        result = call(argument)
        samples[name].append(1000 * (time.perf_counter() - start))
        return result

    with Rest(gateway, user) as rest:
        for _ in range(200):
            timed("status", rest.job, job)
            # Each job ends before the next is sent, so that only the submission is timed.
            rest.wait(timed("submit", rest.submit, TRUE))
    return samples


def fill_the_pool(gateway, user, jobs):
    """These are really submitted, each with a proxy."""
    with Rest(gateway, user) as rest:
        entry = {"description": NEVER, "delegation": rest.delegate()}
        for done in range(0, jobs, BULK):
            results = rest.request("POST", "/api/jobs", {"jobs": [entry] * min(BULK, jobs - done)}).json["results"]
            rest.wait(results[-1]["id"], "queued")


def copy_in_the_store(gateway, job, copies):
    """To run so many jobs would take a quarter of an hour, so one finished job's row is copied."""
    with closing(sqlite3.connect(gateway.state_dir / "gateway/jobs.sqlite")) as store, store:
        _, *columns, record = store.execute("SELECT * FROM jobs WHERE id = ?", [job]).fetchone()
        ids = (f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}" for number in range(copies))
        marks = ", ".join("?" * (len(columns) + 2))
        store.executemany(f"INSERT INTO jobs VALUES ({marks})", ([id, *columns, record.replace(job, id)] for id in ids))


def cpu_seconds(gateway):
    launcher = psutil.Process(gateway.process.pid)
    return sum(sum(process.cpu_times()[:2]) for process in [launcher, *launcher.children(recursive=True)])


def figures(_runs, _wanted):
    with shared_folder("scale") as folder, Pool(settings={"NEGOTIATOR_INTERVAL": 60, "SCHEDD_INTERVAL": 300}) as pool:
        credentials = Credentials(folder)
        alice = credentials.alice
        with Gateway(credentials, pool) as gateway:
            with Rest(gateway, alice) as rest:
                job = rest.wait(rest.submit(TRUE))["id"]
            empty = latencies(gateway, alice, job)
            fill_the_pool(gateway, alice, WAITING)
            contact = GramWire(alice, gateway).submit(NEVER, "condor")
            wait_until(lambda: gateway.job(contact)["state"] == "queued", "the last job to be queued")
            gateway.stop()
            copy_in_the_store(gateway, job, STORED - WAITING)

            start = time.perf_counter()
            gateway.start()
            assert GramWire(alice, gateway).query(contact, "status")["status"] == 1
            answering = time.perf_counter() - start
            with Rest(gateway, alice) as rest:
                rest.submit(TRUE)
            accepting = time.perf_counter() - start

            time.sleep(20)
            before = cpu_seconds(gateway)
            time.sleep(IDLE_SECONDS)
            idle = 100 * (cpu_seconds(gateway) - before) / IDLE_SECONDS
            full = latencies(gateway, alice, job)
            (network,) = gateway.processes("gateway.network")
            for call, samples in full.items():
                yield Figure(f"{FULL}: {call} over REST (ms)", samples, "empty", empty[call])
            yield Figure(f"{FULL}: from a restart to the first status (s)", [answering])
            yield Figure(f"{FULL}: from a restart to the first submission (s)", [accepting])
            yield Figure(f"{FULL}: idle CPU of all the gateway's processes (%)", [idle])
            yield Figure(f"{FULL}: the network process (MiB)", [network.memory_info().rss / 2**20])
