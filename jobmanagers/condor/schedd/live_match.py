"""Judge a waiting job's clauses on the pool's own ads, with any attributes they name. Runs in the schedd worker."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import classad2
import htcondor2

from infoprovider.condor.expressions import machine_attributes, tree
from infoprovider.condor.failover import ask_collectors
from jobmanagers.condor.expressions import is_true
from jobmanagers.condor.schedd.requests import MachineGroup
from jobmanagers.condor.submit.description import WAITS_FOR_PREFERRED

_COLLECTOR_SECONDS = 4
# What a partitionable slot has left, and what it would have if it ran nothing.
_FULL_SIZES = {name: f"TotalSlot{name}" for name in ("Cpus", "Memory", "Disk", "GPUs")}
_ALWAYS_FETCHED = ("Machine", "State", "PartitionableSlot", *_FULL_SIZES.values())


def group_machines(job: classad2.ClassAd, clauses: Sequence[str]) -> list[MachineGroup]:
    """Count the machines by the clauses that rule them out. Raises PoolError if no collector answers."""
    job[WAITS_FOR_PREFERRED] = False
    trees = [tree(clause) for clause in clauses]
    names = {name.partition(".")[0] for each in trees for name in machine_attributes(job, each)}

    def query(collector: str) -> list[classad2.ClassAd]:
        return list(htcondor2.Collector(collector).query(htcondor2.AdType.Startd, "true", [*_ALWAYS_FETCHED, *names]))

    slots = defaultdict(list)
    for slot in ask_collectors(query, _COLLECTOR_SECONDS):
        slots[slot.get("Machine")].append(slot)
    verdicts = Counter(_judge(job, trees, each) for each in slots.values())
    return [MachineGroup(failed, has_room, count) for (failed, has_room), count in verdicts.items()]


def _judge(
    job: classad2.ClassAd, trees: Sequence[classad2.ExprTree], slots: Iterable[classad2.ClassAd]
) -> tuple[tuple[int, ...], bool]:
    """Return the clauses that the machine's best slot fails, and whether a slot could take the job now."""

    def failed_by(slot: classad2.ClassAd) -> tuple[int, ...]:
        return tuple(number for number, each in enumerate(trees) if not is_true(each, job, slot))

    has_room, failures = False, []
    for slot in slots:
        failed = failed_by(slot)
        has_room |= not failed and slot.get("State") == "Unclaimed"
        if failed and slot.get("PartitionableSlot"):
            slot.update({name: slot[total] for name, total in _FULL_SIZES.items() if total in slot})
            failed = failed_by(slot)
        failures.append(failed)
    return min(failures, key=len), has_room
