"""A gateway that remembers very many jobs, beside the same gateway when it was empty. Needs root.

tests/lab/enter python -m benchmarks.scale [--stored N] [--waiting N]
"""

import sqlite3
import statistics
import time
from contextlib import closing

import click
import psutil

from tests.lab import Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.gram_wire import GramWire
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)(queue=fork)"
NEVER = "&(executable=/bin/true)(condorsubmit=(requirements 'time() < 0'))"
IDLE_SECONDS = 120  # two of the gateway's slowest cycles
BULK = 500


def median_ms(call, times=200):
    def once():
        start = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(times))


def latencies(gateway, user, job):
    with Rest(gateway, user) as rest:
        status = median_ms(lambda: rest.job(job))
        # Each job ends before the next is sent, so that only the submission is timed.
        submissions = []
        for _ in range(200):
            start = time.perf_counter()
            submitted = rest.submit(TRUE)
            submissions.append(1000 * (time.perf_counter() - start))
            rest.wait(submitted)
    return {"status": status, "submit": statistics.median(submissions)}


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


def scale(stored, waiting):
    with shared_folder("scale") as folder, Pool(settings={"NEGOTIATOR_INTERVAL": 60, "SCHEDD_INTERVAL": 300}) as pool:
        credentials = Credentials(folder)
        alice = credentials.alice
        with Gateway(credentials, pool) as gateway:
            with Rest(gateway, alice) as rest:
                job = rest.wait(rest.submit(TRUE))["id"]
            empty = latencies(gateway, alice, job)
            fill_the_pool(gateway, alice, waiting)
            contact = GramWire(alice, gateway).submit(NEVER, "condor")
            wait_until(lambda: gateway.job(contact)["state"] == "queued", "the last job to be queued")
            gateway.stop()
            copy_in_the_store(gateway, job, stored - waiting)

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
            return {
                **{f"{call}, empty then full (ms)": f"{empty[call]:.2f}, {full[call]:.2f}" for call in empty},
                "From a restart to the first status, and the first submission (s)": f"{answering:.1f}, {accepting:.1f}",
                "Idle CPU, all of the gateway's processes (%)": f"{idle:.1f}",
                "The network process (MiB)": f"{network.memory_info().rss / 2**20:.0f}",
            }


@click.command(context_settings={"show_default": True})
@click.option("--stored", type=click.IntRange(1, 1_000_000), default=100_000)
@click.option("--waiting", type=click.IntRange(1, 19_000), default=10_000)
def main(stored, waiting):
    for title, figure in scale(stored, waiting).items():
        click.echo(f"{title}: {figure}")


if __name__ == "__main__":
    main()
