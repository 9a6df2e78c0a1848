"""Keep a job off machines that are stronger than it needs, for a while.

With HTCondor's default settings the negotiator's rank comes before the job's, so a preference must be a requirement.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from infoprovider.model.summary import MachineClass, Presence

MUCH_BIGGER = 1.5  # times the memory of an ordinary machine
REALLY_SLOWER = 0.8  # times the Mips of the fastest; equal machines differ by a few percent


@dataclass(frozen=True)
class Preference:
    """The machines that a job should try first. An empty clause means that any suitable machine will do."""

    clause: str = ""
    classes: tuple[MachineClass, ...] = ()


def preference(suitable: Sequence[MachineClass], *, wants_speed: bool) -> Preference:
    """Choose the suitable machines that are not scarce. With `wants_speed`, choose only among the fastest."""
    candidates = [kind for kind in suitable if kind.presence is Presence.ONLINE]
    clauses = []
    min_mips = int(REALLY_SLOWER * max((kind.mips or 0 for kind in candidates), default=0))
    if wants_speed and any(kind.mips and kind.mips < min_mips for kind in candidates):
        candidates = [kind for kind in candidates if (kind.mips or 0) >= min_mips]
        clauses.append(f"TARGET.Mips >= {min_mips}")
    if not candidates:
        return Preference()
    has_gpus, memory = _median_strength(candidates)
    if not has_gpus and any(kind.attributes["GPUs"] for kind in candidates):
        candidates = [kind for kind in candidates if not kind.attributes["GPUs"]]
        clauses.append("(TARGET.TotalGPUs ?: 0) == 0")
    ceiling = int(MUCH_BIGGER * memory)
    ordinary = [kind for kind in candidates if int(kind.attributes["TotalMemory"]) <= ceiling]
    if len(ordinary) < len(candidates):
        clauses.append(f"TARGET.TotalMemory <= {ceiling}")
    return Preference(" && ".join(clauses), tuple(ordinary))


def _median_strength(classes: Sequence[MachineClass]) -> tuple[bool, int]:
    """Return the strength of the machine that has the median core. A stronger machine counts as scarce."""
    ranked = sorted(classes, key=_strength)
    cores = list(accumulate(kind.slots * int(kind.attributes["Cpus"]) for kind in ranked))
    return next(_strength(kind) for kind, so_far in zip(ranked, cores, strict=True) if 2 * so_far >= cores[-1])


def _strength(kind: MachineClass) -> tuple[bool, int]:
    """Return whether the machines have GPUs, and their memory in MiB."""
    return bool(kind.attributes["GPUs"]), int(kind.attributes["TotalMemory"])
