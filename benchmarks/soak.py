"""Kills the gateway at random under load, and then accounts for every job."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.figures import Figure
from benchmarks.load import Load
from tests.lab import Credentials, Gateway, Pool, shared_folder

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


def figures(_runs, _wanted):
    with shared_folder("soak", mode=0o777) as folder, Pool() as pool:
        credentials = Credentials(folder)
        with Gateway(credentials, pool) as gateway:
            kills = 0
            with Load(gateway, [credentials.alice, credentials.bob], folder / "runs", pause=0.1) as load:
                while kills < KILLS:
                    time.sleep(random.uniform(0.2, 3))
                    kills += kill(gateway, random.choice(["server", "agent", "everything"]))
            results = {sent: load.result(sent) for sent in load.acknowledged}
            runs = Counter(map(int, load.runs.read_text().split()))
            faults = [f"job {number} ran {count} times" for number, count in runs.items() if count > 1]
            faults += [f"{sent} never ran" for sent in results if sent.number not in runs]
            faults += [f"{sent} ended with {result}" for sent, result in results.items() if result != sent.exit_code]
            faults += [line for line in gateway.log().splitlines() if "Traceback" in line]
            assert not faults, "\n".join(faults)
            yield Figure(f"Jobs that each ran once to their own exit code, through {KILLS} SIGKILLs", [len(results)])
