"""Slots: what the reader of any batch system produces, and what the summary is counted from."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from infoprovider.model.platforms import Platform
from infoprovider.model.summary import Presence, Size, SlotState, Value


class SlotKind(Enum):
    """How a slot relates to the other slots of its machine."""

    STATIC = auto()
    """It has a fixed size, and runs one job."""
    PARTITIONABLE = auto()
    """Each job takes a part of it."""
    DYNAMIC = auto()
    """The part that one job has taken from a partitionable slot, its parent."""
    WHOLE_MACHINE = auto()
    """A static slot that offers the same cores as its startd's other slots."""


@dataclass(frozen=True)
class QueueAccess:
    """What the jobs of one queue can get from a machine."""

    largest_job: Size
    is_default: bool
    """Whether a request with no overrides may run there."""


@dataclass(frozen=True, eq=False)
class Traits:
    """A machine's platform and what is installed on it. Slots with equal traits share one instance."""

    platform: Platform
    clause: str
    """The batch system's expression that selects such machines."""
    attributes: dict[str, Value]
    """What jobs are matched against. The default target is compared with `OpSys` and `Arch`."""
    expressions: tuple[str, ...]
    """The names of attributes whose value is an expression or a list."""
    software: tuple[tuple[str, str | None], ...]
    """Each package's name, and its version if that is known."""
    queues: dict[str, QueueAccess] | None = None
    """The queues that can use the machine, by name. None means all, with the site's default target."""


class SlotOffer(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A slot's state and resources, without its name or host.

    Slots with equal offers share one instance, so that they can be counted together.
    """

    traits: Traits
    kind: SlotKind
    state: SlotState
    presence: Presence
    running: bool
    willing: bool
    """Whether it would start a job if it had the resources."""
    resources: Size
    """On a partitionable slot, what is left."""
    states_memory: bool
    """Whether the slot reports its memory at all."""
    full_size: Size | None
    """The whole size of a partitionable slot, if it reports that."""
    broken_cores: int
    startd_size: Size
    """All the resources of its startd: the daemon that manages this slot and its siblings."""


class Slot(msgspec.Struct, frozen=True, gc=False):
    """A place on a machine where jobs run. A host with only one slot can give it any name."""

    name: str
    machine: str
    filesystem_domain: str
    mips: int | None
    offer: SlotOffer

    @property
    def startd(self) -> str:
        """The name of the slot's startd, which follows `slot1@` in the slot's name."""
        return self.name.partition("@")[2]

    @property
    def parent_name(self) -> str:
        """The name of a dynamic slot's parent: `slot1@host` for `slot1_7@host`."""
        prefix, at, startd = self.name.partition("@")
        return prefix.rpartition("_")[0] + at + startd


@dataclass(frozen=True)
class Slots:
    """The result of reading a pool. Backfill slots are left out, because they offer the same hardware again."""

    slots: list[Slot]
    unreadable_ads: int = 0
    shut_out: frozenset[str] = frozenset()
    """The hosts where the site's requirements allow no job to run."""
    class_attributes: tuple[str, ...] = ()
    """The attributes that were read to describe each class of machine. Without any, the summary has no classes."""
    recipe: Callable[[str], str] | None = None
    """Turns a platform's clause into RSL that sends a job there. Without it, the RSL is `(platform=NAME)`."""
