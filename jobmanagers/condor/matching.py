"""Which of the pool's classes of machine a job's clauses allow, and how to say so in a sentence."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import classad2

from infoprovider.formats import wording
from infoprovider.summary import MachineClass, Presence, Size
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.pool_view import PoolView
from jobmanagers.condor.requirements import Clause

_MOST_REMEMBERED = 4096
# A class has the sizes of its largest idle slot, which settles "at least" and nothing else.
_SIZES = {"cpus", "memory", "gpus", "totalmemory"}
_AT_LEAST = re.compile(r"\(*[\w.]+ >=? [\w. *]+\)*")
_VOLATILE = re.compile(r"\b(time|random|eval|formatTime)\(", re.IGNORECASE)


@dataclass(frozen=True)
class Analysis:
    suitable: tuple[MachineClass, ...]  # as far as can be told
    exclusions: tuple[tuple[Clause, int], ...]  # machines, each counted against the first clause that it fails
    undecided: tuple[Clause, ...]  # these turn on attributes that were not fetched
    nearest: MachineClass | None  # fails the fewest clauses

    def why_none(self) -> str:
        assert self.nearest is not None
        size = wording.size(full_size(self.nearest))
        return (
            f"no machine in the pool can run this job: {self._excluding()}. "
            f"The nearest on offer has {size}, and is reached with (platform={self.nearest.platform.name})"
        )

    def why_waiting(self, needed: Size) -> str:
        if not self.suitable:
            return self.why_none()
        online = [each for each in self.suitable if each.presence is Presence.ONLINE]
        count = wording.count(machines(online or self.suitable), "suitable machine")
        if not online:
            state = f"it has {count}, asleep or away"
        elif not any(room.holds(needed) for each in online for room in each.free):
            state = f"it has {count}, too busy to take it now"
        elif self.undecided:
            state = f"it has at most {count}: {self.undecided[0].meaning} may exclude more"
        else:
            state = f"it has {count}, with room, and waits for HTCondor to match it"
        return f"{state}; {self._excluding()}" if self.exclusions else state

    def _excluding(self) -> str:
        return ", ".join(
            f"{clause.meaning} excludes {wording.count(count, 'machine')}" for clause, count in self.exclusions
        )


class Matcher:
    """Serves one view. Most requests share their clauses, so each verdict is worked out once."""

    def __init__(self, pool: PoolView) -> None:
        self.pool = pool
        self._ads = [classad2.ClassAd(each.attributes) for each in pool.classes]
        fetched = {name.lower() for name in pool.attributes}
        self._known = [fetched - {name.lower() for name in each.unknown} for each in pool.classes]
        self._verdicts: dict[object, tuple[set[int], set[int]]] = {}

    def analyse(self, clauses: Sequence[Clause], job: JobAd) -> Analysis:
        classes = self.pool.classes
        verdicts = [self._verdict(clause.expression, job) for clause in clauses]
        remaining = set(range(len(classes)))
        exclusions = []
        for clause, (failing, _) in zip(clauses, verdicts, strict=True):
            if excluded := remaining & failing:
                exclusions.append((clause, machines(classes[index] for index in excluded)))
                remaining -= excluded
        undecided = tuple(clause for clause, (_, unsure) in zip(clauses, verdicts, strict=True) if unsure & remaining)

        def closeness(index: int) -> tuple[int, int]:
            return -sum(index in failing for failing, _ in verdicts), full_size(classes[index]).memory_mib

        nearest = None if remaining or not classes else classes[max(range(len(classes)), key=closeness)]
        return Analysis(tuple(classes[index] for index in sorted(remaining)), tuple(exclusions), undecided, nearest)

    def _verdict(self, expression: str, job: JobAd) -> tuple[set[int], set[int]]:
        """The classes that surely fail the clause, and those of which it cannot be told."""
        key = expression, job.key
        if key not in self._verdicts:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            names = job.machine_attributes(expression)
            hazy = _VOLATILE.search(str(key)) or (names & _SIZES and not _AT_LEAST.fullmatch(expression))
            unsure = {index for index, known in enumerate(self._known) if hazy or not names <= known}
            failing = {i for i, ad in enumerate(self._ads) if i not in unsure and not job.is_true(expression, ad)}
            self._verdicts[key] = failing, unsure
        return self._verdicts[key]


def machines(classes: Iterable[MachineClass]) -> int:
    return sum(each.machines for each in classes)


def full_size(each: MachineClass) -> Size:
    return Size(*(int(each.attributes[name]) for name in ("Cpus", "Memory", "GPUs")))
