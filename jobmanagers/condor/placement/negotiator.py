"""Negotiator settings that give each job the weakest machine that is enough for it. They apply to local jobs too."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from infoprovider.formats import wording
from infoprovider.model.summary import MachineClass, Presence
from jobmanagers.condor.placement.scarcity import MUCH_BIGGER, REALLY_SLOWER

# The first two terms of HTCondor's own default: the machine's Rank, and an idle slot before a busy one.
_STOCK_TERMS = "(10000000 * My.Rank) + (1000000 * (RemoteOwner =?= UNDEFINED))"
# This must be evaluated last: after it, My. names the job and no longer the machine.
_WANTS_SPEED = 'unresolved(TARGET.Rank, "mips|kflops") =?= true'


def negotiator_settings(classes: Sequence[MachineClass]) -> str:
    """Return the lines for the central manager's configuration, for a pool with these machines."""
    classes = [kind for kind in classes if kind.presence is not Presence.ABSENT]
    ceilings = _memory_ceilings(int(kind.attributes["TotalMemory"]) for kind in classes)
    gaps = _speed_gaps(kind.mips for kind in classes if kind.mips)
    lines = [
        "# For the central manager's configuration; then run condor_reconfig there.",
        "# Run gridgate rank again when the pool gains a new kind of machine.",
        "",
        f"# Steps of memory: {', '.join(f'over {wording.memory(mib)}' for mib in ceilings) or 'none'}.",
        f"GRIDGATE_MEMORY_STEP = {_steps('My.TotalMemory', ceilings)}",
        f"GRIDGATE_HAS_GPUS = {_steps('My.TotalGPUs', [0])}",
        "# Real differences in speed, for a job whose rank names Mips or KFlops. This must stay the last term.",
        f"GRIDGATE_SPEED_STEP = ({_steps('My.Mips', gaps)}) * ({_WANTS_SPEED})",
        "",
        "# This comes before a job's own rank, which then chooses among machines that are alike.",
        f"NEGOTIATOR_PRE_JOB_RANK = {_STOCK_TERMS} \\",
        "    - ($(GRIDGATE_MEMORY_STEP)) - 100 * ($(GRIDGATE_HAS_GPUS)) + 10000 * ($(GRIDGATE_SPEED_STEP))",
        "# Of those, a machine that is awake, and the one with the fewest cores left.",
        "NEGOTIATOR_POST_JOB_RANK = (RemoteOwner =?= UNDEFINED) * (1000000 * (My.Offline =!= true) - My.Cpus)",
        "# Otherwise a partitionable slot gets one job in each cycle, and the next job goes to the next best machine.",
        "NEGOTIATOR_DEPTH_FIRST = true",
    ]
    return "".join(f"{line}\n" for line in lines)


def _memory_ceilings(sizes: Iterable[int]) -> list[int]:
    """Group the memory sizes into steps, and return the upper limit of each step but the last.

    A new step starts at a machine that is much bigger than the smallest machine of the step below.
    """
    ceilings: list[int] = []
    for size in sorted(sizes):
        if not ceilings or size > ceilings[-1]:
            ceilings.append(int(MUCH_BIGGER * size))
    return ceilings[:-1]


def _speed_gaps(speeds: Iterable[int]) -> list[int]:
    """Return the middle of each large gap between speeds. Noise in a benchmark moves no machine across such a point."""
    return [(slower + faster) // 2 for slower, faster in pairwise(sorted(speeds)) if slower < REALLY_SLOWER * faster]


def _steps(attribute: str, thresholds: Sequence[int]) -> str:
    """Return an expression that counts how many of the thresholds the attribute exceeds."""
    return " + ".join(f"(({attribute} ?: 0) > {threshold})" for threshold in thresholds) or "0"
