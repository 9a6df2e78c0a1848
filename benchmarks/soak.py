"""Kills the gateway at random under load, and then accounts for every job."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.figures import Figure
from benchmarks.load import Load
from tests.lab import Credentials, Gateway, Pool, shared_folder
from tests.lab.slurm import Slurm

KILLS = 100


def kill(gateway, victim):
    if victim == "everything":
        # All that the gateway runs, down to its workers. Jobs and their supervisors are not its children.
        processes = [launcher := psutil.Process(gateway.process.pid), *launcher.children(recursive=True)]
    else:
        processes = gateway.processes(f"gateway.{victim}")
        processes = random.sample(processes, 1) if processes else []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if victim == "everything":
        gateway.process.wait()
        gateway.start()
    return bool(processes)


def soak(gateway, folder, kills, **batch):
    """Return how many jobs were acknowledged. Fails unless each ran once, to its own exit code."""
    users = [gateway.credentials.alice, gateway.credentials.bob]
    with Load(gateway, users, folder / "runs", pause=0.1, **batch) as load:
        while kills:
            time.sleep(random.uniform(0.2, 3))
            kills -= kill(gateway, random.choice(["server", "agent", "everything"]))
    results = {sent: load.result(sent) for sent in load.acknowledged}
    runs = Counter(map(int, load.runs.read_text().split()))
    faults = [f"job {number} ran {count} times" for number, count in runs.items() if count > 1]
    faults += [f"{sent} never ran" for sent in results if sent.number not in runs]
    faults += [f"{sent} ended with {result}" for sent, result in results.items() if result != sent.exit_code]
    faults += [line for line in gateway.log().splitlines() if "Traceback" in line]
    assert not faults, "\n".join(faults)
    return len(results)


def figures(_runs, wanted):
    what = f"that each ran once to their own exit code, through {KILLS} SIGKILLs"
    if wanted(title := f"Fork and condor jobs {what}"):
        with shared_folder("soak", mode=0o777) as folder, Pool() as pool, Gateway(Credentials(folder), pool) as gateway:
            yield Figure(title, [soak(gateway, folder, KILLS)])
    if wanted(title := f"Fork and Slurm jobs {what}"):
        with (
            shared_folder("soak", mode=0o777) as folder,
            Slurm() as slurm,
            Gateway(Credentials(folder), settings=slurm.gateway_settings()) as gateway,
        ):
            yield Figure(title, [soak(gateway, folder, KILLS, batch_system="slurm", batch_share=0.5)])
