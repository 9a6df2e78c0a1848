"""Read a pool while asking for as few attributes as possible.

A collector's time grows with the number of attributes, and most slots repeat the values of another slot.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from msgspec import structs

from infoprovider.condor.slot_ads import projection
from infoprovider.model.platforms import any_of
from infoprovider.model.slots import Slot, SlotKind, SlotOffer, Slots
from infoprovider.settings import InfoSettings

Query = Callable[[str, tuple[str, ...]], Slots]
"""Reads the slots that satisfy a ClassAd clause, fetching only the given attributes."""

_DYNAMIC = "DynamicSlot =?= true"
_LATER_STATIC = "((SlotID > 1) =?= true && DynamicSlot =!= true && PartitionableSlot =!= true)"
_LATER = f"({_DYNAMIC} || {_LATER_STATIC})"
_DYNAMIC_ATTRIBUTES = ("Name", "State", "Activity", "Cpus", "Memory", "GPUs", "BackfillSlot", "Offline", "Absent")
# OpSys, OpSysAndVer and Arch are not among these, so that a slot which a site has made different is noticed.
_STARTD_ATTRIBUTES = {
    *("OpSysName", "OpSysShortName", "OpSysLongName", "OpSysLegacy", "OpSysMajorVer", "OpSysVer"),
    *("Machine", "FileSystemDomain", "Mips", "TotalCpus", "TotalMemory"),
}
_PARENT_ATTRIBUTES = {"TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"}
_MAX_NAMES_IN_A_QUERY = 100


def query_abridged(query: Query, settings: InfoSettings) -> Slots:
    """Read all the slots, fetching every attribute only for each startd's first or partitionable slots.

    A dynamic slot is completed from its parent, and a later static slot from its startd's first. A slot that cannot be
    completed in that way is fetched again in full.
    """
    everything = projection(settings)
    full = query(f"!{_LATER}", everything)
    parents = {slot.name: slot for slot in full.slots if slot.offer.kind is SlotKind.PARTITIONABLE}
    siblings = {slot.startd: slot for slot in full.slots if slot.startd}

    def read(clause: str, attributes: tuple[str, ...], complete: Callable[[Slot], Slot | None]) -> Slots:
        abridged = query(clause, attributes)
        slots, incomplete = [], set()
        for slot in abridged.slots:
            if completed := complete(slot):
                slots.append(completed)
            else:
                incomplete.add(slot.name)
        if incomplete:
            if len(incomplete) <= _MAX_NAMES_IN_A_QUERY:
                clause += f" && {any_of('Name', incomplete)}"
            again = query(clause, everything)
            slots += [slot for slot in again.slots if slot.name in incomplete]
        return Slots(slots, abridged.unreadable_ads)

    static_attributes = tuple(name for name in everything if name not in _STARTD_ATTRIBUTES | _PARENT_ATTRIBUTES)
    as_child, as_sibling = _completer(_child_offer), _completer(_sibling_offer)
    # Each query makes the collector scan every ad. With no parents, dynamic slots are too rare for their own query.
    with_siblings = _LATER_STATIC if parents else _LATER
    parts = [full, read(with_siblings, static_attributes, lambda slot: as_sibling(slot, siblings.get(slot.startd)))]
    if parents:
        parts.append(read(_DYNAMIC, _DYNAMIC_ATTRIBUTES, lambda slot: as_child(slot, parents.get(slot.parent_name))))
    all_slots = [slot for part in parts for slot in part.slots]
    return replace(full, slots=all_slots, unreadable_ads=sum(part.unreadable_ads for part in parts))


def _completer(
    complete_offer: Callable[[SlotOffer, SlotOffer], SlotOffer | None],
) -> Callable[[Slot, Slot | None], Slot | None]:
    """Return a function that completes a slot from another slot, or returns None if it cannot."""
    shared_offer = cache(complete_offer)

    def complete(slot: Slot, source: Slot | None) -> Slot | None:
        if source and (offer := shared_offer(slot.offer, source.offer)):
            return Slot(slot.name, source.machine, source.filesystem_domain, source.mips, offer)
        return None

    return complete


def _child_offer(offer: SlotOffer, parent: SlotOffer) -> SlotOffer:
    return structs.replace(offer, traits=parent.traits, kind=SlotKind.DYNAMIC)


def _sibling_offer(offer: SlotOffer, first: SlotOffer) -> SlotOffer | None:
    """Complete a static slot's offer from that of its startd's first slot. Return None if their traits differ."""
    comparable = {name: value for name, value in first.traits.attributes.items() if name not in _STARTD_ATTRIBUTES}
    if offer.traits.attributes != comparable or offer.traits.expressions != first.traits.expressions:
        return None
    return structs.replace(offer, traits=first.traits, startd_size=first.startd_size)
