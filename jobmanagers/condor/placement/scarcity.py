"""Keeps a job off machines that are more than it needs, for a while.

With HTCondor's stock settings the negotiator's own rank comes before the job's, so a preference must be a requirement.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from infoprovider.model.summary import MachineClass, Presence

MUCH_BIGGER = 1.5  # times the memory of an ordinary machine
REALLY_SLOWER = 0.8  # times the Mips of the fastest; equal machines differ by a few percent


@dataclass(frozen=True)
class Preference:
    """The machines that a job should try first. With no clause it may as well have any."""

    clause: str = ""
    classes: tuple[MachineClass, ...] = ()


def preference(suitable: Sequence[MachineClass], *, wants_speed: bool) -> Preference:
    candidates = [each for each in suitable if each.presence is Presence.ONLINE]
    clauses = []
    least_mips = int(REALLY_SLOWER * max((each.mips or 0 for each in candidates), default=0))
    if wants_speed and any(each.mips and each.mips < least_mips for each in candidates):
        candidates = [each for each in candidates if (each.mips or 0) >= least_mips]
        clauses.append(f"TARGET.Mips >= {least_mips}")
    if not candidates:
        return Preference()
    has_gpus, memory = _ordinary(candidates)
    if not has_gpus and any(each.attributes["GPUs"] for each in candidates):
        candidates = [each for each in candidates if not each.attributes["GPUs"]]
        clauses.append("(TARGET.TotalGPUs ?: 0) == 0")
    ceiling = int(MUCH_BIGGER * memory)
    if any(_strength(each)[1] > ceiling for each in candidates):
        clauses.append(f"TARGET.TotalMemory <= {ceiling}")
    return Preference(" && ".join(clauses), tuple(each for each in candidates if _strength(each)[1] <= ceiling))


def _ordinary(classes: Sequence[MachineClass]) -> tuple[bool, int]:
    """Whether the median core's machine has GPUs, and its memory. What is stronger than that is scarce."""
    ranked = sorted(classes, key=_strength)
    cores = list(accumulate(each.slots * int(each.attributes["Cpus"]) for each in ranked))
    return next(_strength(each) for each, so_far in zip(ranked, cores, strict=True) if 2 * so_far >= cores[-1])


def _strength(each: MachineClass) -> tuple[bool, int]:
    return bool(each.attributes["GPUs"]), int(each.attributes["TotalMemory"])
