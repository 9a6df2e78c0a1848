"""Which of the pool's classes of machine a job's clauses allow, and how to say so in a sentence."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import classad2
from msgspec.structs import astuple

from infoprovider.condor.expressions import VOLATILE
from infoprovider.formats import wording
from infoprovider.model.summary import MachineClass, Presence, Size
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.placement.requirements import Clause, Origin, Relaxation
from jobmanagers.description import Resources
from jobmanagers.pool_view import PoolView

# Each clause with the machines that it rules out, each counted once. If none is left, the deciding clause is first.
Exclusions = Sequence[tuple[Clause, int]]

TOO_BUSY = "too busy to take it now"
HAS_ROOM = "with room, and waits for HTCondor to match it"
_MAX_REMEMBERED = 1024
# A class has the sizes of its largest idle slot, which settles "at least" and nothing else.
_SIZES = {name.lower(): name for name in ("Cpus", "Memory", "GPUs", "TotalMemory")}
_AT_LEAST = re.compile(rf"\(*(target\.)?({'|'.join(_SIZES)}) >=? ([\d. *]+|target\.totalcpus)\)*", re.IGNORECASE)


@dataclass(frozen=True)
class Analysis:
    needed: Size
    suitable: tuple[MachineClass, ...]  # as far as can be told
    exclusions: Exclusions
    undecided: tuple[Clause, ...]  # these turn on attributes that were not fetched
    advice: str  # what would help, if nothing suits

    def why_none(self) -> str:
        return why_none(self.exclusions) + (self.advice and f". {self.advice}")

    @property
    def online(self) -> list[MachineClass]:
        return [each for each in self.suitable if each.presence is Presence.ONLINE]

    def why_waiting(self) -> str:
        if not self.suitable:
            return self.why_none()
        if not self.online:
            return why_waiting(machines(self.suitable), "asleep or away", self.exclusions)
        count = machines(self.online)
        if not self.has_room(self.online):
            return why_waiting(count, TOO_BUSY, self.exclusions)
        if self.undecided:
            unknown = f"or fewer: {self.undecided[0].meaning} may exclude more, and is not judged here"
            return why_waiting(count, unknown, self.exclusions)
        return why_waiting(count, HAS_ROOM, self.exclusions)

    def has_room(self, classes: Iterable[MachineClass]) -> bool:
        return any(room.holds(self.needed) for each in classes for room in each.free)

    def most_at_once(self) -> int:
        """How many copies the suitable machines could run side by side, if they ran nothing else."""

        def in_one_slot(each: MachineClass) -> int:
            sizes = zip(astuple(full_size(each)), astuple(self.needed), strict=True)
            return min(has // needs for has, needs in sizes if needs) if "PartitionableSlot" in each.attributes else 1

        return sum(each.slots * in_one_slot(each) for each in self.suitable)


def why_none(exclusions: Exclusions) -> str:
    return f"no machine in the pool can run this job: {_excluding(exclusions)}"


def why_waiting(suitable: int, their_state: str, exclusions: Exclusions) -> str:
    state = f"it has {wording.count(suitable, 'suitable machine')}, {their_state}"
    return f"{state}; {_excluding(exclusions)}" if exclusions else state


def _excluding(exclusions: Exclusions) -> str:
    return ", ".join(f"{clause.meaning} excludes {wording.count(count, 'machine')}" for clause, count in exclusions)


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
        self._known: list[set[str]] = []
        self._verdicts: dict[object, _Verdict] = {}

    def see(self, pool: PoolView) -> None:
        if pool is not self.pool and _kinds(pool) != _kinds(self.pool):
            fetched = {name.lower() for name in pool.attributes}
            self._known = [fetched - {name.lower() for name in each.unknown} for each in pool.classes]
            self._verdicts.clear()
        self.pool = pool

    def analyse(self, clauses: Sequence[Clause], job: JobAd, resources: Resources) -> Analysis:
        classes, needed = self.pool.classes, Size(resources.cores, resources.memory, resources.gpus)
        verdicts = {clause: self._verdict(clause, job) for clause in sorted(clauses, key=lambda each: each.origin)}
        failing = {clause: verdict.failing for clause, verdict in verdicts.items()}
        exclusions, remaining = exclude(failing, [each.machines for each in classes])
        advice = ""
        if exclusions and not remaining:
            deciding, _ = exclusions[0]
            if len(failing[deciding]) == len(classes):
                advice = deciding.if_nowhere
            advice = advice or deciding.if_deciding or self._nearest(verdicts, needed)
        return Analysis(
            needed=needed,
            suitable=tuple(classes[index] for index in sorted(remaining)),
            exclusions=tuple(exclusions),
            undecided=tuple(clause for clause, verdict in verdicts.items() if verdict.unsure & remaining),
            advice=advice,
        )

    def _verdict(self, clause: Clause, job: JobAd) -> _Verdict:
        key = clause, job.key
        if key not in self._verdicts:
            if len(self._verdicts) >= _MAX_REMEMBERED:
                self._verdicts.clear()
            unsure = self._unsure(clause, job)
            self._verdicts[key] = _Verdict(self._failing(clause, job, unsure), unsure)
        return self._verdicts[key]

    def _failing(self, clause: Clause, job: JobAd, unsure: set[int]) -> set[int]:
        """Classes that agree on what the clause names are judged as one."""
        names = job.machine_attributes(clause.expression)
        spelled = [name for name in self.pool.attributes if name.lower() in names]
        alike = defaultdict(list)
        for index, each in enumerate(self.pool.classes):
            if index not in unsure:
                alike[repr([*map(each.attributes.get, spelled)])].append(index)
        ads = [(group, self.pool.classes[group[0]].attributes) for group in alike.values()]
        return {
            index
            for group, ad in ads
            if not job.is_true(clause.expression, classad2.ClassAd({name: ad[name] for name in spelled if name in ad}))
            for index in group
        }

    def _unsure(self, clause: Clause, job: JobAd) -> set[int]:
        names = job.machine_attributes(clause.expression)
        if clause.origin is Origin.DEFAULT:
            # Classes may lump small file system domains together, but never with the default one.
            names -= {"filesystemdomain"}
        hazy = VOLATILE.search(f"{clause.expression} {job.key}") or (
            names & _SIZES.keys() and not _AT_LEAST.fullmatch(clause.expression)
        )
        return {index for index, known in enumerate(self._known) if hazy or not names <= known}

    def _nearest(self, verdicts: Mapping[Clause, _Verdict], needed: Size) -> str:
        """A machine that the job would get by taking less, or failing that by naming another platform, if any."""
        classes = self.pool.classes
        if needed.gpus and not any(each.attributes["GPUs"] for each in classes):
            return "No machine has a GPU"
        sizes = {clause: name for clause in verdicts if (name := _size_asked(clause))}
        helpful = {index for index, each in enumerate(classes) if all(each.attributes[name] for name in sizes.values())}
        for clause, verdict in verdicts.items():
            if clause.relaxation is Relaxation.NOT and clause not in sizes:
                helpful -= verdict.failing
        asked_places, default_places = (
            [
                each.failing
                for clause, each in verdicts.items()
                if (clause.relaxation, clause.origin) == (Relaxation.ELSEWHERE, origin)
            ]
            for origin in (Origin.REQUEST, Origin.DEFAULT)
        )
        if not helpful or any(len(failing) == len(classes) for failing in asked_places):
            return ""

        def closeness(index: int) -> tuple[object, ...]:
            missed = [clause for clause, verdict in verdicts.items() if index in verdict.failing]
            return (
                [index not in failing for failing in asked_places],
                -sum(clause.relaxation is not Relaxation.ELSEWHERE for clause in missed),
                [classes[index].attributes[name] if clause in missed else math.inf for clause, name in sizes.items()],
                [index not in failing for failing in default_places],
                classes[index].slots,
            )

        return self._offer(classes[max(sorted(helpful), key=closeness)])

    def _offer(self, each: MachineClass) -> str:
        installed = {name: each.attributes.get(attribute) for name, attribute in self._software.items()}
        software = [name if version is True else f"{name} {version}" for name, version in installed.items() if version]
        has = ", ".join([wording.size(full_size(each)), *software])
        return f"The nearest on offer has {has}, and is reached with (platform={each.platform.name})"


def exclude(failing: Mapping[Clause, set[int]], counts: Sequence[int]) -> tuple[Exclusions, set[int]]:
    """Apply the clauses in order to groups of `counts` machines. Return the exclusions, and the groups that remain."""
    remaining = set(range(len(counts)))
    exclusions = []
    for clause, groups in failing.items():
        if excluded := remaining & groups:
            exclusions.append((clause, sum(counts[index] for index in excluded)))
            remaining -= excluded
    if remaining or not exclusions:
        return exclusions, remaining
    for clause, groups in failing.items():
        if len(groups) == len(counts):
            return [(clause, sum(counts))], remaining
    return [exclusions[-1], *exclusions[:-1]], remaining


def _size_asked(clause: Clause) -> str | None:
    """The attribute of which the request wants at least so much."""
    at_least = clause.origin is Origin.REQUEST and _AT_LEAST.fullmatch(clause.expression)
    return _SIZES[at_least[2].lower()] if at_least else None


def _kinds(pool: PoolView) -> object:
    """All of a view that a verdict depends on."""
    return pool.attributes, [(each.attributes, each.unknown) for each in pool.classes]


def machines(classes: Iterable[MachineClass]) -> int:
    return sum(each.machines for each in classes)


def full_size(each: MachineClass) -> Size:
    return Size(*(int(each.attributes[name]) for name in ("Cpus", "Memory", "GPUs")))
