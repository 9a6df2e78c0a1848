"""Group slots into machines, so that each core is counted exactly once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import attrgetter
from typing import TypeVar

import msgspec

from infoprovider.model.platforms import Platform
from infoprovider.model.slots import Slot, SlotKind, SlotOffer
from infoprovider.model.summary import Presence, Size, SlotState, Usage

_Key = TypeVar("_Key")

_STATES = tuple(SlotState)
_NO_USAGE = Usage(0, 0, 0, 0)


class Share(msgspec.Struct, frozen=True, eq=False, gc=False):
    """The part of a machine that belongs to one slot, together with that slot's dynamic slots."""

    offer: SlotOffer
    size: Size
    """The largest job that it could ever take."""
    free: Size | None
    """The largest job that it could start now."""
    cores: Usage
    gpus: Usage
    memory_mib: int

    @property
    def potential(self) -> Size:
        """The largest job that could ever run here.

        This is `size`, except for a dynamic slot whose parent is missing: the parent may be as large as the startd.
        """
        return self.offer.startd_size if self.offer.kind is SlotKind.DYNAMIC else self.size


class Machine(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A host's slots of one platform. Hosts in the same condition share one instance."""

    offers: tuple[SlotOffer, ...]
    shares: tuple[Share, ...]
    cores: Usage
    gpus: Usage
    memory_mib: int

    @property
    def state(self) -> SlotState:
        # A partitionable slot stays Unclaimed, and its children's ads may not have arrived.
        return SlotState.CLAIMED if self.cores.busy else min((offer.state for offer in self.offers), key=_STATES.index)


class Host(msgspec.Struct, frozen=True, gc=False):
    """One platform on one named host."""

    name: str
    platform: Platform
    mips: int | None
    absent: bool
    machine: Machine
    by_domain: dict[str, Machine]
    """The part of the machine in each file system domain. Only a host with several startds can have more than one."""


_Family = tuple[SlotOffer, ...]
"""A slot, followed by its dynamic slots."""


def assemble(slots: Iterable[Slot], min_free_memory_mib: int) -> list[Host]:
    """Return a Host for each platform on each host. Absent slots are used only if a host has no other slots."""
    share_of = cache(partial(_share, min_free_memory_mib=min_free_memory_mib))

    @cache
    def machine_of(startds: tuple[tuple[_Family, ...], ...]) -> Machine:
        shares = tuple(share for startd in startds for share in _without_overlap(list(map(share_of, startd))))
        return Machine(
            offers=tuple(offer for startd in startds for family in startd for offer in family),
            shares=shares,
            cores=Usage.sum(share.cores for share in shares),
            gpus=Usage.sum(share.gpus for share in shares),
            memory_mib=sum(share.memory_mib for share in shares),
        )

    hosts = []
    for name, host_slots in _grouped(slots, attrgetter("machine")).items():
        for members in _by_platform(host_slots):
            first, machine = members[0], machine_of(_startds(members))
            by_domain = {slot.filesystem_domain: machine for slot in members}
            if len(by_domain) > 1:
                parts = _grouped(members, attrgetter("filesystem_domain"))
                by_domain = {domain: machine_of(_startds(part)) for domain, part in parts.items()}
            absent = first.offer.presence is Presence.ABSENT
            hosts.append(Host(name, first.offer.traits.platform, first.mips, absent, machine, by_domain))
    return hosts


def _grouped(slots: Iterable[Slot], key: Callable[[Slot], _Key]) -> dict[_Key, list[Slot]]:
    groups = defaultdict(list)
    for slot in slots:
        groups[key(slot)].append(slot)
    return groups


def _by_platform(slots: list[Slot]) -> Iterable[list[Slot]]:
    """Split a host's slots by platform. Startds in containers can give one host several platforms."""
    if len(slots) == 1:
        return [slots]
    present = [slot for slot in slots if slot.offer.presence is not Presence.ABSENT] or slots
    if len({slot.offer.traits for slot in present}) == 1:
        return [present]
    return _grouped(present, attrgetter("offer.traits.platform")).values()


def _startds(slots: list[Slot]) -> tuple[tuple[_Family, ...], ...]:
    """Group a host's slots by startd, and then into families. A dynamic slot with no parent is its own family."""
    if len(slots) == 1:
        return (((slots[0].offer,),),)
    startds: defaultdict[str, list[list[SlotOffer]]] = defaultdict(list)
    parents = {}
    for slot in slots:
        if slot.offer.kind is SlotKind.PARTITIONABLE:
            parents[slot.name] = [slot.offer]
            startds[slot.startd].append(parents[slot.name])
    for slot in slots:
        if slot.offer.kind is SlotKind.DYNAMIC and slot.parent_name in parents:
            parents[slot.parent_name].append(slot.offer)
        elif slot.offer.kind is not SlotKind.PARTITIONABLE:
            startds[slot.startd].append([slot.offer])
    return tuple(tuple(map(tuple, families)) for families in startds.values())


def _without_overlap(shares: list[Share]) -> Iterator[Share]:
    """Count a startd's cores once: under its whole-machine slot if that is busy, or else under its other slots."""
    whole = [share for share in shares if share.offer.kind is SlotKind.WHOLE_MACHINE]
    parts = [share for share in shares if share.offer.kind is not SlotKind.WHOLE_MACHINE]
    if not whole or not parts:
        yield from shares
    elif any(share.cores.busy for share in whole):
        yield from whole
        yield from (_uncounted(share, None) for share in parts)
    else:
        yield from parts
        idle = not any(share.cores.busy for share in parts)
        yield from (_uncounted(share, share.free if idle else None) for share in whole)


def _uncounted(share: Share, free: Size | None) -> Share:
    """Return a share that jobs can still match, but whose hardware is counted under another slot."""
    return Share(share.offer, share.size, free, _NO_USAGE, _NO_USAGE, 0)


def _share(family: _Family, min_free_memory_mib: int) -> Share:
    """Work out how much of a slot, with its dynamic slots, is busy, free and unavailable."""
    offer = family[0]
    size = left = offer.resources
    min_memory = 1
    if offer.kind is SlotKind.PARTITIONABLE:
        # Prefer the size that the parent reports, because its children's ads arrive separately and can be late.
        size = offer.full_size or sum((child.resources for child in family[1:]), left)
        min_memory = min_free_memory_mib
    elif offer.kind is SlotKind.DYNAMIC or offer.state in (SlotState.CLAIMED, SlotState.MATCHED, SlotState.PREEMPTING):
        left = Size(0, 0, 0)
    free = offer.willing and left.cores > 0 and (left.memory_mib >= min_memory or not offer.states_memory)

    def usage(total: int, idle: int, broken: int = 0) -> Usage:
        busy = total - idle if offer.presence is Presence.ONLINE else 0
        on_offer = idle if free else 0
        return Usage(total + broken, busy, on_offer, total + broken - busy - on_offer)

    cores, gpus = usage(size.cores, left.cores, offer.broken_cores), usage(size.gpus, left.gpus)
    return Share(offer, size, left if free else None, cores, gpus, size.memory_mib)
