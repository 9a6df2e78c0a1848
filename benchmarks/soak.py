"""Kills the gateway at random under load, and then accounts for every job. Needs root.

tests/lab/enter python -m benchmarks.soak [--kills N]
"""

import random
import time
from collections import Counter
from contextlib import suppress

import click
import psutil

from benchmarks.load import Load
from tests.lab import Credentials, Gateway, Pool, shared_folder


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


def soak(kills):
    """What went wrong, if anything, and the counts."""
    with shared_folder("soak", mode=0o777) as folder, Pool() as pool:
        credentials = Credentials(folder)
        with Gateway(credentials, pool) as gateway:
            victims = Counter()
            with Load(gateway, [credentials.alice, credentials.bob], folder / "runs", pause=0.1) as load:
                while victims.total() < kills:
                    time.sleep(random.uniform(0.2, 3))
                    victim = random.choice(["network", "agent", "everything"])
                    victims[victim] += kill(gateway, victim)
            results = {sent: load.result(sent) for sent in load.acknowledged}
            runs = Counter(map(int, load.runs.read_text().split()))
            faults = [f"job {number} ran {count} times" for number, count in runs.items() if count > 1]
            faults += [f"{sent} never ran" for sent in results if sent.number not in runs]
            faults += [f"{sent} ended with {result}" for sent, result in results.items() if result != sent.exit_code]
            faults += [line for line in gateway.log().splitlines() if "Traceback" in line]
            return faults, victims, Counter(sent.door for sent in results)


@click.command()
@click.option("--kills", type=click.IntRange(1, 1000), default=100, show_default=True)
def main(kills):
    """Exits with 1 unless every acknowledged job ran once and ended with its own exit code."""
    faults, victims, jobs = soak(kills)
    click.echo("\n".join([*faults, f"kills: {dict(victims)}; jobs: {dict(jobs)}; faults: {len(faults)}"]))
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
