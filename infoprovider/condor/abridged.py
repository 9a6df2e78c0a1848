"""Reading a pool with few attributes. A collector's time goes by the attribute, and most slots repeat another's."""

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from infoprovider.model.platforms import any_of
from infoprovider.model.slots import Slot, SlotKind, SlotOffer, Slots, projection
from infoprovider.settings import InfoSettings

Query = Callable[[str, tuple[str, ...]], Slots]
"""Reads the slots that satisfy a ClassAd clause, from these attributes alone."""

_DYNAMIC = "DynamicSlot =?= true"
_LATER_STATIC = "((SlotID > 1) =?= true && DynamicSlot =!= true && PartitionableSlot =!= true)"
_LATER = f"({_DYNAMIC} || {_LATER_STATIC})"
_OF_A_DYNAMIC_SLOT = ("Name", "State", "Activity", "Cpus", "Memory", "GPUs", "BackfillSlot", "Offline", "Absent")
# OpSys, OpSysAndVer and Arch are not among these, so that a slot which a site has made different is noticed.
_OF_THE_STARTD = {
    *("OpSysName", "OpSysShortName", "OpSysLongName", "OpSysLegacy", "OpSysMajorVer", "OpSysVer"),
    *("Machine", "FileSystemDomain", "Mips", "TotalCpus", "TotalMemory"),
}
_OF_A_PARENT = {"TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"}
_MAX_NAMES_IN_A_QUERY = 100


def query_abridged(query: Query, settings: InfoSettings) -> Slots:
    """A dynamic slot is completed from its parent, and a startd's later static slots from its first."""
    everything = projection(settings)
    full = query(f"!{_LATER}", everything)
    parents = {slot.name: slot for slot in full.slots if slot.offer.kind is SlotKind.PARTITIONABLE}
    siblings = {slot.startd: slot for slot in full.slots if slot.startd}

    def read(clause: str, attributes: tuple[str, ...], complete: Callable[[Slot], Slot | None]) -> Slots:
        abridged = query(clause, attributes)
        slots, left_over = [], set()
        for slot in abridged.slots:
            if completed := complete(slot):
                slots.append(completed)
            else:
                left_over.add(slot.name)
        if left_over:
            few = len(left_over) <= _MAX_NAMES_IN_A_QUERY
            again = query(f"{clause} && {any_of('Name', left_over)}" if few else clause, everything)
            slots += [slot for slot in again.slots if slot.name in left_over]
        return Slots(slots, abridged.unreadable_ads)

    of_a_static_slot = tuple(name for name in everything if name not in _OF_THE_STARTD | _OF_A_PARENT)
    as_child, as_sibling = _completer(_child_offer), _completer(_sibling_offer)
    # Each query has the collector go through every ad, which is too much for the odd dynamic slot with no parent.
    with_siblings = _LATER_STATIC if parents else _LATER
    parts = [full, read(with_siblings, of_a_static_slot, lambda slot: as_sibling(slot, siblings.get(slot.startd)))]
    if parents:
        parts.append(read(_DYNAMIC, _OF_A_DYNAMIC_SLOT, lambda slot: as_child(slot, parents.get(slot.parent_name))))
    return Slots([slot for part in parts for slot in part.slots], sum(part.unreadable_ads for part in parts))


def _completer(
    complete_offer: Callable[[SlotOffer, SlotOffer], SlotOffer | None],
) -> Callable[[Slot, Slot | None], Slot | None]:
    shared_offer = cache(complete_offer)

    def complete(slot: Slot, model: Slot | None) -> Slot | None:
        if model and (offer := shared_offer(slot.offer, model.offer)):
            return Slot(slot.name, model.machine, model.filesystem_domain, model.mips, offer)
        return None

    return complete


def _child_offer(offer: SlotOffer, parent: SlotOffer) -> SlotOffer:
    return replace(offer, traits=parent.traits, kind=SlotKind.DYNAMIC)


def _sibling_offer(offer: SlotOffer, first: SlotOffer) -> SlotOffer | None:
    comparable = {name: value for name, value in first.traits.attributes.items() if name not in _OF_THE_STARTD}
    if offer.traits.attributes != comparable or offer.traits.expressions != first.traits.expressions:
        return None
    return replace(offer, traits=first.traits, startd_size=first.startd_size)
