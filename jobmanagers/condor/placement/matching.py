"""Find the classes of machine that a job's clauses allow, and say in a sentence why the others are excluded."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import classad2
from msgspec.structs import astuple

from infoprovider.condor.expressions import VOLATILE
from infoprovider.formats import wording
from infoprovider.model.summary import MachineClass, Presence, Size
from jobmanagers.condor.expressions import JobAd
from jobmanagers.condor.placement.clauses import Clause, Origin, Relaxation
from jobmanagers.description import Resources
from jobmanagers.pool_view import PoolView

# Clauses, with the number of machines that each excludes. A machine is counted only once.
# If no machine remains, the clause that decided this comes first.
Exclusions = Sequence[tuple[Clause, int]]

TOO_BUSY = "too busy to take it now"
HAS_ROOM = "with room, and waits for HTCondor to match it"
_MAX_CACHED = 1024
# A class has the sizes of its largest idle slot, so only a test for "at least" can be evaluated.
_SIZES = {name.lower(): name for name in ("Cpus", "Memory", "GPUs", "TotalMemory")}
_AT_LEAST = re.compile(rf"\(*(target\.)?({'|'.join(_SIZES)}) >=? ([\d. *]+|target\.totalcpus)\)*", re.IGNORECASE)


@dataclass(frozen=True)
class Analysis:
    """The result of comparing one job with the pool view."""

    needed: Size
    suitable: tuple[MachineClass, ...]  # as far as the view shows
    exclusions: Exclusions
    undecided: tuple[Clause, ...]  # these depend on attributes that were not fetched
    advice: str  # what would help, if no machine is suitable

    def why_none(self) -> str:
        """Say why no machine can run the job, and what would help."""
        reason = why_none(self.exclusions)
        return f"{reason}. {self.advice}" if self.advice else reason

    @property
    def online(self) -> list[MachineClass]:
        return [kind for kind in self.suitable if kind.presence is Presence.ONLINE]

    def why_waiting(self) -> str:
        """Say why the job has not started."""
        if not self.suitable:
            return self.why_none()
        if not self.online:
            state = "asleep or away"
        elif not self.has_room(self.online):
            state = TOO_BUSY
        elif self.undecided:
            state = f"or fewer: {self.undecided[0].meaning} may exclude more, and is not judged here"
        else:
            state = HAS_ROOM
        return why_waiting(count_machines(self.online or self.suitable), state, self.exclusions)

    def has_room(self, classes: Iterable[MachineClass]) -> bool:
        """Tell whether one of these machines could start the job now."""
        return any(room.holds(self.needed) for kind in classes for room in kind.free)

    def max_copies_at_once(self) -> int:
        """Return how many copies the suitable machines could run at the same time, if they ran nothing else."""
        return sum(kind.slots * _copies_in_slot(kind, self.needed) for kind in self.suitable)


def _copies_in_slot(kind: MachineClass, needed: Size) -> int:
    if "PartitionableSlot" not in kind.attributes:
        return 1
    sizes = zip(astuple(full_size(kind)), astuple(needed), strict=True)
    return int(min(has // needs for has, needs in sizes if needs))


def why_none(exclusions: Exclusions) -> str:
    return f"no machine in the pool can run this job: {_excluding(exclusions)}"


def why_waiting(suitable: int, machine_state: str, exclusions: Exclusions) -> str:
    state = f"it has {wording.count(suitable, 'suitable machine')}, {machine_state}"
    return f"{state}; {_excluding(exclusions)}" if exclusions else state


def _excluding(exclusions: Exclusions) -> str:
    return ", ".join(f"{clause.meaning} excludes {wording.count(count, 'machine')}" for clause, count in exclusions)


class Matcher:
    """Compares jobs with the pool view. It caches each verdict, because clauses and classes rarely change."""

    def __init__(self, software: Mapping[str, str]) -> None:
        self.pool = PoolView()
        self._software = software
        self._known: list[set[str]] = []  # for each class, the attributes whose values are known
        self._verdicts: dict[object, tuple[set[int], set[int]]] = {}

    def set_pool(self, pool: PoolView) -> None:
        """Use this view from now on. The cache is kept if the classes are the same."""
        if pool is not self.pool and _cache_key(pool) != _cache_key(self.pool):
            fetched = {name.lower() for name in pool.attributes}
            self._known = [fetched - {name.lower() for name in kind.unknown} for kind in pool.classes]
            self._verdicts.clear()
        self.pool = pool

    def analyse(self, clauses: Sequence[Clause], job: JobAd, resources: Resources) -> Analysis:
        """Apply the job's clauses to every class of machine."""
        classes, needed = self.pool.classes, Size(resources.cores, resources.memory, resources.gpus)
        verdicts = {clause: self._verdict(clause, job) for clause in sorted(clauses, key=lambda clause: clause.origin)}
        failing = {clause: failed for clause, (failed, _) in verdicts.items()}
        exclusions, remaining = exclude(failing, [kind.machines for kind in classes])
        advice = ""
        if exclusions and not remaining:
            deciding, _ = exclusions[0]
            if len(failing[deciding]) == len(classes):
                advice = deciding.advice_if_none
            advice = advice or deciding.advice_if_last or self._nearest(failing, needed)
        return Analysis(
            needed=needed,
            suitable=tuple(classes[index] for index in sorted(remaining)),
            exclusions=tuple(exclusions),
            undecided=tuple(clause for clause, (_, unsure) in verdicts.items() if unsure & remaining),
            advice=advice,
        )

    def _verdict(self, clause: Clause, job: JobAd) -> tuple[set[int], set[int]]:
        """Return the classes that fail the clause, and those for which that is unknown, as indexes into the view."""
        key = clause, job.key
        if key not in self._verdicts:
            if len(self._verdicts) >= _MAX_CACHED:
                self._verdicts.clear()
            unsure = self._unsure(clause, job)
            self._verdicts[key] = self._failing(clause, job, unsure), unsure
        return self._verdicts[key]

    def _failing(self, clause: Clause, job: JobAd, unsure: set[int]) -> set[int]:
        """Return the classes that fail the clause. It is evaluated once for classes that agree on what it uses."""
        names = job.machine_attributes(clause.expression)
        spellings = [name for name in self.pool.attributes if name.lower() in names]
        ads, keys = {}, {}
        for index, kind in enumerate(self.pool.classes):
            if index not in unsure:
                ad = {name: kind.attributes[name] for name in spellings if name in kind.attributes}
                ads[repr(ad)] = ad
                keys[index] = repr(ad)
        passes = {key: job.is_true(clause.expression, classad2.ClassAd(ad)) for key, ad in ads.items()}
        return {index for index, key in keys.items() if not passes[key]}

    def _unsure(self, clause: Clause, job: JobAd) -> set[int]:
        """Return the classes for which the view holds too little to evaluate the clause."""
        names = job.machine_attributes(clause.expression)
        if clause.origin is Origin.DEFAULT:
            # A class may combine several small file system domains, but never with the default one.
            names -= {"filesystemdomain"}
        needs_exact_size = names & _SIZES.keys() and not _AT_LEAST.fullmatch(clause.expression)
        if needs_exact_size or VOLATILE.search(f"{clause.expression} {job.key}"):
            return set(range(len(self._known)))
        return {index for index, known in enumerate(self._known) if not names <= known}

    def _nearest(self, failing: Mapping[Clause, set[int]], needed: Size) -> str:
        """Suggest a machine that the job would get by asking for less, or else by naming another platform."""
        classes = self.pool.classes
        if needed.gpus and not any(kind.attributes["GPUs"] for kind in classes):
            return "No machine has a GPU"
        sizes = {clause: name for clause in failing if (name := _size_asked(clause))}
        # A candidate has some of each resource that the job asks for, and passes each clause that cannot be relaxed.
        candidates = {index for index, kind in enumerate(classes) if all(map(kind.attributes.get, sizes.values()))}
        for clause, failed in failing.items():
            if clause.relaxation is Relaxation.NONE and clause not in sizes:
                candidates -= failed
        asked_platforms = [failed for clause, failed in failing.items() if clause.is_platform(Origin.REQUEST)]
        default_platforms = [failed for clause, failed in failing.items() if clause.is_platform(Origin.DEFAULT)]
        if not candidates or any(len(failed) == len(classes) for failed in asked_platforms):
            return ""

        def closeness(index: int) -> tuple[object, ...]:
            """Rank by: the platform asked for, fewest other clauses missed, size, the default platform, slots."""
            missed = [clause for clause, failed in failing.items() if index in failed]
            return (
                [index not in failed for failed in asked_platforms],
                -sum(clause.relaxation is not Relaxation.OTHER_PLATFORM for clause in missed),
                [classes[index].attributes[name] if clause in missed else math.inf for clause, name in sizes.items()],
                [index not in failed for failed in default_platforms],
                classes[index].slots,
            )

        return self._describe_nearest(classes[max(sorted(candidates), key=closeness)])

    def _describe_nearest(self, kind: MachineClass) -> str:
        installed = {name: kind.attributes.get(attribute) for name, attribute in self._software.items()}
        software = [name if version is True else f"{name} {version}" for name, version in installed.items() if version]
        has = ", ".join([wording.size(full_size(kind)), *software])
        return f"The nearest on offer has {has}, and is reached with (platform={kind.platform.name})"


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
    """Return the size attribute for which the clause sets a minimum, if the request itself asked for that."""
    at_least = _AT_LEAST.fullmatch(clause.expression)
    return _SIZES[at_least[2].lower()] if at_least and clause.origin is Origin.REQUEST else None


def _cache_key(pool: PoolView) -> object:
    """Return the parts of a view that a verdict depends on."""
    return pool.attributes, [(kind.attributes, kind.unknown) for kind in pool.classes]


def count_machines(classes: Iterable[MachineClass]) -> int:
    """Count the machines in the classes."""
    return sum(kind.machines for kind in classes)


def full_size(kind: MachineClass) -> Size:
    """Return the size of the class's slot when it runs nothing."""
    return Size(*(int(kind.attributes[name]) for name in ("Cpus", "Memory", "GPUs")))
