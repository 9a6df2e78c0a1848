"""Which of the pool's classes of machine a job's clauses allow, and how to say so in a sentence."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass

import classad2

from infoprovider.formats import wording
from infoprovider.summary import MachineClass, Presence, Size
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.pool_view import PoolView
from jobmanagers.condor.requirements import Clause, Origin
from jobmanagers.description import Resources

_MOST_REMEMBERED = 1024
# A class has the sizes of its largest idle slot, which settles "at least" and nothing else.
_SIZES = {"cpus", "memory", "gpus", "totalmemory"}
_AT_LEAST = re.compile(rf"\(*(target\.)?({'|'.join(_SIZES)}) >=? ([\d. *]+|target\.totalcpus)\)*", re.IGNORECASE)
_VOLATILE = re.compile(r"\b(time|random|eval|formatTime)\(", re.IGNORECASE)


@dataclass(frozen=True)
class Analysis:
    needed: Size
    suitable: tuple[MachineClass, ...]  # as far as can be told
    exclusions: tuple[tuple[Clause, int], ...]  # machines, each counted against the first clause that it fails
    undecided: tuple[Clause, ...]  # these turn on attributes that were not fetched
    nearest: str  # what is on offer, if nothing suits

    def why_none(self) -> str:
        return f"no machine in the pool can run this job: {self._excluding()}" + (self.nearest and f". {self.nearest}")

    def why_waiting(self) -> str:
        if not self.suitable:
            return self.why_none()
        online = [each for each in self.suitable if each.presence is Presence.ONLINE]
        count = wording.count(machines(online or self.suitable), "suitable machine")
        if not online:
            state = f"it has {count}, asleep or away"
        elif not self.has_room(online):
            state = f"it has {count}, too busy to take it now"
        elif self.undecided:
            state = f"it has at most {count}: {self.undecided[0].meaning} may exclude more"
        else:
            state = f"it has {count}, with room, and waits for HTCondor to match it"
        return f"{state}; {self._excluding()}" if self.exclusions else state

    def has_room(self, classes: Iterable[MachineClass]) -> bool:
        return any(room.holds(self.needed) for each in classes for room in each.free)

    def most_at_once(self) -> int:
        """How many copies the suitable machines could run side by side, if they ran nothing else."""

        def in_one_slot(each: MachineClass) -> int:
            sizes = zip(astuple(full_size(each)), astuple(self.needed), strict=True)
            return min(has // needs for has, needs in sizes if needs) if "PartitionableSlot" in each.attributes else 1

        return sum(each.slots * in_one_slot(each) for each in self.suitable)

    def _excluding(self) -> str:
        return ", ".join(
            f"{clause.meaning} excludes {wording.count(count, 'machine')}" for clause, count in self.exclusions
        )


@dataclass(frozen=True)
class _Verdict:
    """On one clause. A class is its place in the view."""

    failing: set[int]
    unsure: set[int]


class Matcher:
    """Most requests share their clauses, and most views their classes, so each verdict is worked out once."""

    def __init__(self, software: Mapping[str, str]) -> None:
        self.pool = PoolView()
        self._software = software
        self._ads: list[classad2.ClassAd] = []
        self._known: list[set[str]] = []
        self._verdicts: dict[object, _Verdict] = {}

    def see(self, pool: PoolView) -> None:
        if pool is not self.pool and _kinds(pool) != _kinds(self.pool):
            self._ads = [classad2.ClassAd(each.attributes) for each in pool.classes]
            fetched = {name.lower() for name in pool.attributes}
            self._known = [fetched - {name.lower() for name in each.unknown} for each in pool.classes]
            self._verdicts.clear()
        self.pool = pool

    def analyse(self, clauses: Sequence[Clause], job: JobAd, resources: Resources) -> Analysis:
        classes, needed = self.pool.classes, Size(resources.cores, resources.memory, resources.gpus)
        verdicts = {clause: self._verdict(clause, job) for clause in clauses}
        remaining = set(range(len(classes)))
        exclusions = []
        for clause, verdict in verdicts.items():
            if excluded := remaining & verdict.failing:
                exclusions.append((clause, machines(classes[index] for index in excluded)))
                remaining -= excluded
        return Analysis(
            needed=needed,
            suitable=tuple(classes[index] for index in sorted(remaining)),
            exclusions=tuple(exclusions),
            undecided=tuple(clause for clause, verdict in verdicts.items() if verdict.unsure & remaining),
            nearest="" if remaining else self._nearest(verdicts, needed),
        )

    def _verdict(self, clause: Clause, job: JobAd) -> _Verdict:
        key = clause, job.key
        if key not in self._verdicts:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            unsure = self._unsure(clause, job)
            judged = (index for index in range(len(self._ads)) if index not in unsure)
            failing = {index for index in judged if not job.is_true(clause.expression, self._ads[index])}
            self._verdicts[key] = _Verdict(failing, unsure)
        return self._verdicts[key]

    def _unsure(self, clause: Clause, job: JobAd) -> set[int]:
        names = job.machine_attributes(clause.expression)
        if clause.origin is Origin.DEFAULT:
            # Classes may lump small file system domains together, but never with the default one.
            names -= {"filesystemdomain"}
        hazy = _VOLATILE.search(f"{clause.expression} {job.key}") or (
            names & _SIZES and not _AT_LEAST.fullmatch(clause.expression)
        )
        return {index for index, known in enumerate(self._known) if hazy or not names <= known}

    def _nearest(self, verdicts: Mapping[Clause, _Verdict], needed: Size) -> str:
        """Keeps to the site's clause, then to as much as it can of the request, and last to the defaults."""
        classes = self.pool.classes

        def passes(index: int, origin: Origin) -> list[bool]:
            return [index not in verdict.failing for clause, verdict in verdicts.items() if clause.origin is origin]

        def closeness(index: int) -> tuple[list[bool], float, list[bool], int]:
            sizes = zip(astuple(full_size(classes[index])), astuple(needed), strict=True)
            covered = sum(min(has / needs, 1) for has, needs in sizes if needs)
            return passes(index, Origin.REQUEST), covered, passes(index, Origin.DEFAULT), classes[index].slots

        allowed = [index for index in range(len(classes)) if all(passes(index, Origin.SITE))]
        return self._offer(classes[max(allowed, key=closeness)]) if allowed else ""

    def _offer(self, each: MachineClass) -> str:
        installed = {name: each.attributes.get(attribute) for name, attribute in self._software.items()}
        software = [name if version is True else f"{name} {version}" for name, version in installed.items() if version]
        has = ", ".join([wording.size(full_size(each)), *software])
        return f"The nearest on offer has {has}, and is reached with (platform={each.platform.name})"


def _kinds(pool: PoolView) -> object:
    """All of a view that a verdict depends on."""
    return pool.attributes, [(each.attributes, each.unknown) for each in pool.classes]


def machines(classes: Iterable[MachineClass]) -> int:
    return sum(each.machines for each in classes)


def full_size(each: MachineClass) -> Size:
    return Size(*(int(each.attributes[name]) for name in ("Cpus", "Memory", "GPUs")))
