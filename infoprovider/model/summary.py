"""The summary of a pool. Every published format is made from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import msgspec

from infoprovider.model.cluster import Cluster
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.history import UseHistory
from infoprovider.model.platforms import HeadNode, Platform
from infoprovider.model.site import DefaultTarget, Queue, Site
from infoprovider.model.versions import split_version
from infoprovider.settings import BenchmarkSettings

Value = bool | int | float | str


class Health(StrEnum):
    """Whether the batch system is answering."""

    OK = "ok"
    DEGRADED = "degraded"
    """A daemon of the batch system cannot be reached, or jobs are stuck for another reason."""
    NO_POOL = "no-pool"
    """The gateway runs fork jobs only."""


class ServingState(StrEnum):
    """Whether the site takes new jobs, in GLUE's words."""

    PRODUCTION = "production"
    DRAINING = "draining"
    """Its admin has stopped new jobs."""
    CLOSED = "closed"
    """A fault has stopped new jobs."""


class Daemon(StrEnum):
    """A daemon of a batch system."""

    COLLECTOR = "collector"
    SCHEDD = "schedd"
    CONTROLLER = "slurmctld"


@dataclass(frozen=True)
class SystemKind:
    """What the summary needs to know of a batch system, apart from its machines."""

    title: str
    lists_machines: Daemon
    holds_jobs: Daemon


SYSTEM_KINDS = {
    "condor": SystemKind("HTCondor", Daemon.COLLECTOR, Daemon.SCHEDD),
    "slurm": SystemKind("Slurm", Daemon.CONTROLLER, Daemon.CONTROLLER),
}
"""By the name of the job manager."""


class SlotState(StrEnum):
    """A slot's state. A machine's state is the first in this list that any of its slots has."""

    CLAIMED = "Claimed"
    PREEMPTING = "Preempting"
    MATCHED = "Matched"
    DRAINED = "Drained"
    UNCLAIMED = "Unclaimed"
    BACKFILL = "Backfill"
    OWNER = "Owner"
    OTHER = "Other"
    OFFLINE = "Offline"


class Presence(StrEnum):
    """Whether a machine is running."""

    ONLINE = "online"
    OFFLINE = "offline"
    """Asleep. Its cores count as unavailable until a match wakes it."""
    ABSENT = "absent"
    """It has stopped reporting, but the collector remembers it. Its cores are not counted."""


class Size(msgspec.Struct, frozen=True, order=True, gc=False):
    """The resources that one job can get from one slot."""

    cores: int
    memory_mib: int
    gpus: int

    def __add__(self, other: "Size") -> "Size":
        return Size(self.cores + other.cores, self.memory_mib + other.memory_mib, self.gpus + other.gpus)

    def holds(self, other: "Size") -> bool:
        """Return whether `other` fits in this size."""
        return self.cores >= other.cores and self.memory_mib >= other.memory_mib and self.gpus >= other.gpus

    def limited_by(self, queue: Queue) -> "Size":
        cores = min(self.cores, queue.max_cores or self.cores)
        memory = min(self.memory_mib, queue.max_memory_mib or self.memory_mib)
        return Size(cores, memory, self.gpus)


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Cores or GPUs, each counted as exactly one of busy, free and unavailable."""

    total: int
    busy: int
    free: int
    unavailable: int

    def times(self, count: int) -> "Usage":
        return Usage(self.total * count, self.busy * count, self.free * count, self.unavailable * count)

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        total = busy = free = 0
        for part in parts:
            total, busy, free = total + part.total, busy + part.busy, free + part.free
        return cls(total, busy, free, total - busy - free)


@dataclass(frozen=True)
class MemoryClass:
    """Machines with the same cores and GPUs and about the same memory."""

    memory_mib: int
    """The smallest memory among the machines."""
    cores: int
    gpus: int
    machines: int
    full_machines: int
    """Machines that run a job and have no free core."""
    unavailable_machines: int
    """Machines that run no job and have no free core."""


@dataclass(frozen=True)
class Software:
    """One version of a package, and how many machines have it."""

    name: str
    version: str | None
    machines: int

    @property
    def name_and_version(self) -> tuple[str, str | None]:
        """As ARC publishes them. A version at the end of the name takes the place of the machine's."""
        name, version = split_version(self.name)
        return name, version or self.version


@dataclass(frozen=True)
class FileSystemDomain:
    """A file system domain, and how many machines are in it."""

    name: str | None
    """None stands for all the small domains together, when there are too many to list."""
    machines: int


@dataclass(frozen=True)
class Jobs:
    """The numbers of running and waiting jobs."""

    running: int
    waiting: int | None = None
    """None if the batch system was not asked or did not answer."""

    @property
    def total(self) -> int | None:
        return None if self.waiting is None else self.running + self.waiting


@dataclass(frozen=True)
class QueueReach:
    """What a job of one queue can get from one platform."""

    default_machines: int
    largest_jobs: tuple[Size, ...]
    cores: Usage | None = None
    """The cores that the queue can use. None means all of the platform's."""

    @property
    def has_machines(self) -> bool:
        return self.cores is None or self.cores.total > 0


@dataclass(frozen=True)
class PlatformSummary:
    """The figures for one platform. docs/pool-summary.md describes each field."""

    name: str
    os_family: str
    release: str
    arch: str
    machines: int
    absent_machines: int
    cores: Usage
    gpus: Usage
    machines_by_state: dict[SlotState, int]
    slots_by_state: dict[SlotState, int]
    memory_classes: tuple[MemoryClass, ...]
    largest_jobs: tuple[Size, ...]
    """The maximal sizes in the default queue when the pool is idle. A job can run if it fits in one of them."""
    largest_jobs_now: tuple[Size, ...]
    filesystem_domains: tuple[FileSystemDomain, ...]
    software: tuple[Software, ...]
    jobs: Jobs
    """A waiting job counts for every platform that could run it."""
    requirements: str
    recipe: str
    default_machines: int
    """How many of the machines a request with no overrides can reach."""
    reached_by_default: bool
    queues: dict[str, QueueReach] = field(default_factory=dict)
    """By the queue's name."""
    is_default_system: bool | None = None
    """Whether it has the default target's system and architecture. None if the gateway did not report it."""

    @property
    def platform(self) -> Platform:
        return Platform(self.os_family, self.release, self.arch)

    def in_queue(self, queue: Queue) -> QueueReach:
        """Return the figures for one queue. If the summary does not list it, return those of the default queue."""
        return self.queues.get(queue.name) or QueueReach(self.default_machines, self.largest_jobs)

    def cores_in(self, queue: Queue) -> Usage:
        return self.in_queue(queue).cores or self.cores

    def largest_job(self, queue: Queue) -> Size:
        """Return the most of each resource that one job in the queue can get, though perhaps not all at once."""
        sizes = self.in_queue(queue).largest_jobs or (Size(0, 0, 0),)
        cores = max(size.cores for size in sizes)
        memory = max(size.memory_mib for size in sizes)
        return Size(cores, memory, max(size.gpus for size in sizes)).limited_by(queue)


@dataclass(frozen=True)
class MachineClass:
    """A group of slots that a job's requirements cannot tell apart."""

    platform: Platform
    attributes: dict[str, Value]
    """The ad of an idle slot of the class. If memory differs a little within the class, this has the largest."""
    unknown: tuple[str, ...]
    """Attributes that must not be used to refuse a job, because they are expressions or differ within the class."""
    presence: Presence
    machines: int
    slots: int
    mips: int | None
    free: tuple[Size, ...]
    """The maximal sizes that could start now."""


@dataclass(frozen=True)
class PoolSummary:
    """All that is known about the site and its pool at one time."""

    site_name: str
    site: Site
    vos: tuple[str, ...]
    outbound_network: bool | None
    inbound_network: bool | None
    health: Health
    problem: str | None
    """Why the summary is degraded."""
    taken_at: float
    """When the pool was read, in seconds since the epoch."""
    valid_seconds: int
    """How long after `taken_at` a reader may rely on the figures."""
    head_node: HeadNode
    default_target: DefaultTarget
    machines: int
    cores: Usage
    gpus: Usage
    jobs: Jobs
    platforms: tuple[PlatformSummary, ...]
    """The platforms that have a machine which is not absent, with the most cores first."""
    absent_machines: int
    unreadable_ads: int
    shut_out_machines: int = 0
    """Machines where the site's requirements allow no job. They are not counted in any other figure."""
    serving_state: ServingState = ServingState.PRODUCTION
    unreachable: tuple[Daemon, ...] = ()
    grid_jobs: GridJobs | None = None
    """None unless a running gateway publishes the summary."""
    batch_version: str | None = None
    """The batch system's version. None if it was not asked or did not answer."""
    benchmark: BenchmarkSettings = BenchmarkSettings()
    physical_cpus: int | None = None
    swap_mib: int | None = None
    classes: tuple[MachineClass, ...] = ()
    """For matching; no format publishes these."""
    class_attributes: tuple[str, ...] = ()
    """The attributes that were fetched for the classes. Nothing is known of any other."""
    has_other_uid_domain: bool = False
    """Whether a machine in the head node's file system domain runs jobs as another user. No format publishes this."""
    cluster: Cluster | None = None
    """For placing Slurm's jobs. No format publishes this."""
    manager: str = "condor"
    """The batch system's job manager. If there are several, this is that of the default queue."""
    batch_systems: tuple["PoolSummary", ...] = ()
    """If the site has several, the summary of each one alone."""
    use_history: dict[str, UseHistory] = field(default_factory=dict)
    """By job manager. Only a gateway's status page has it."""

    @property
    def pools(self) -> tuple["PoolSummary", ...]:
        """The summary of each batch system, however many there are."""
        return () if self.health is Health.NO_POOL else self.batch_systems or (self,)

    @property
    def queues(self) -> tuple[Queue, ...]:
        """The queues that take jobs, the default one first."""
        in_pools = self.site.queues if self.pools else ()
        return in_pools + (self.site.head_node_queues if self.site.fork_enabled else ())

    @property
    def kind(self) -> SystemKind:
        return SYSTEM_KINDS[self.manager]

    @property
    def starts_jobs(self) -> bool:
        """Whether the daemon that holds the job queue answers, in at least one batch system."""
        return not self.pools or any(pool.kind.holds_jobs not in self.unreachable for pool in self.pools)

    def age(self, now: float) -> float:
        return max(now - self.taken_at, 0)

    def degraded(self, problem: str) -> Self:
        """Return this summary marked as the last good one, because the machines cannot be read."""
        return replace(self, health=Health.DEGRADED, problem=problem, unreachable=(self.kind.lists_machines,))
