"""A gateway that remembers very many jobs, beside the same gateway when it was empty."""

import sqlite3
import time
from collections import defaultdict
from contextlib import closing

from benchmarks.figures import Figure
from benchmarks.server_load import cpu_seconds
from tests.lab import Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.gateway import job_id
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)(queue=fork)"
NEVER = "&(executable=/bin/true)(condorsubmit=(requirements 'time() < 0'))"
IDLE_SECONDS = 120  # two of the gateway's slowest cycles
BULK = 500
STORED, WAITING = 100_000, 10_000
FULL = f"{STORED:,} jobs stored, {WAITING:,} waiting"


def latencies(gateway, user, job):
    samples = defaultdict(list)

    def timed(name, call, *arguments):
        start = time.perf_counter()
        result = call(*arguments)
        samples[name].append(1000 * (time.perf_counter() - start))
        return result

    wire = GramWire(user, gateway)
    with Rest(gateway, user) as rest:
        # Each job ends before the next is sent, so that only the submission is timed.
        for _ in range(200):
            timed("status over REST", rest.job, job)
            rest.wait(timed("submit over REST", rest.submit, TRUE))
            rest.wait(job_id(contact := timed("submit over GRAM", wire.submit, TRUE)))
            assert timed("status over GRAM", wire.query, contact, "status")["status"] == State.DONE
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


def restart(gateway, user, contact):
    """The seconds from the start of its command to the first status, and to the first submission."""
    gateway.stop()
    start = time.perf_counter()
    gateway.start()
    assert GramWire(user, gateway).query(contact, "status")["status"] == State.PENDING
    answering = time.perf_counter() - start
    with Rest(gateway, user) as rest:
        rest.submit(TRUE)
    return answering, time.perf_counter() - start


def figures(runs, _wanted):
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
            answering, accepting = zip(*(restart(gateway, alice, contact) for _ in range(runs)), strict=True)

            time.sleep(20)
            before = cpu_seconds(gateway)
            time.sleep(IDLE_SECONDS)
            idle = 100 * (cpu_seconds(gateway) - before) / IDLE_SECONDS
            full = latencies(gateway, alice, job)
            (network,) = gateway.processes("gateway.server")
            for call, samples in full.items():
                yield Figure(f"{FULL}: {call} (ms)", samples, "empty", empty[call], goal=1 / 1.5)
            yield Figure(f"{FULL}: from a restart to the first status (s)", answering, goal=3)
            yield Figure(f"{FULL}: from a restart to the first submission (s)", accepting, goal=3)
            yield Figure(f"{FULL}: idle CPU of all the gateway's processes (%)", [idle], goal=2)
            yield Figure(f"{FULL}: the server (MiB)", [network.memory_info().rss / 2**20], goal=250)
