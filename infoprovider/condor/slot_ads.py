"""Read HTCondor's slot ads, however odd they are, into slots. This does not load the bindings."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from infoprovider.model.platforms import identify
from infoprovider.model.slots import Slot, SlotKind, SlotOffer, Slots, Traits
from infoprovider.model.summary import Presence, Size, SlotState
from infoprovider.settings import InfoSettings
from infoprovider.support.quoting import printable, rsl_string

Ad = Mapping[str, Any]
"""An ad as `condor_status -json` writes it: an expression is a string that starts with `/Expr(`."""

_TRAITS = (
    *("OpSys", "OpSysAndVer", "OpSysName", "OpSysShortName", "OpSysLongName", "OpSysLegacy", "OpSysMajorVer"),
    *("OpSysVer", "Arch", "HasFileTransfer", "HasJava", "HasDocker", "HasSingularity", "HasContainer"),
    "DedicatedScheduler",
)
_SIZES = ("Cpus", "Memory", "GPUs", "TotalCpus", "TotalMemory", "PartitionableSlot")
_CONDITION = (
    *("State", "Activity", "Start", "Draining", "Offline", "Absent", "DynamicSlot", "BackfillSlot"),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs", "BrokenSlotCpus"),
)
_STATES = {state.lower(): state for state in SlotState}
_LARGEST_AMOUNT = 2**40


def projection(settings: InfoSettings) -> tuple[str, ...]:
    """Return the attributes to ask a collector for. A full ad has hundreds, and includes the user's name."""
    return _distinct("Name", "Machine", "Mips", "FileSystemDomain", *_offer_attributes(settings))


def read_slots(ads: Iterable[Ad], settings: InfoSettings) -> Slots:
    """Read ads into slots, skipping backfill slots and the ads of other daemons.

    A slot's ad that has no name or no number of cores is counted as unreadable.
    """
    spelling = _Spelling(("MyType", *projection(settings)))
    reader = _OfferReader(settings, spelling)
    slots, unreadable = [], 0
    for ad in map(spelling.respelled, ads):
        if ad.get("BackfillSlot") is True or str(ad.get("MyType", "Machine")).lower() not in ("machine", "slot"):
            continue
        offer, machine = reader.read(ad), _text(ad.get("Machine"))
        name = _text(ad.get("Name")) or machine
        if offer is None or not name:
            unreadable += 1
            continue
        domain = _text(ad.get("FileSystemDomain")).lower()
        slots.append(Slot(name, host_name(machine, name), domain, _amount(ad.get("Mips")), offer))
    class_attributes = _distinct(*_TRAITS, *_SIZES, "FileSystemDomain", *settings.software.values())
    return Slots(slots, unreadable, class_attributes=class_attributes, recipe=_recipe)


def _recipe(requirements: str) -> str:
    """Return the RSL that sends a job, with its files, to the machines that satisfy `requirements`."""
    transfer = "(should_transfer_files YES)(when_to_transfer_output ON_EXIT)"
    return f"(condorsubmit=(requirements {rsl_string(requirements)}){transfer})"


def has_start_policy(ad: Ad) -> bool:
    """Return whether the slot is idle and its Start is an expression, which then decides if its cores are free."""
    return ad.get("State") == SlotState.UNCLAIMED and isinstance(ad.get("Start"), str)


def host_name(machine: object, slot_name: object) -> str:
    """Return a slot's host, in lower case, from its Machine attribute or else from its Name."""
    return (_text(machine) or _text(slot_name).rpartition("@")[2]).lower()


class _Spelling:
    """Gives each wanted attribute one spelling, because attribute names ignore case and a dict's keys do not."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.by_lower_case = {name.lower(): name for name in names}
        self._need_no_change = set(names)

    def respelled(self, ad: Ad) -> Ad:
        """Return the ad with each wanted attribute in its expected spelling. Other attributes may be dropped."""
        if self._need_no_change.issuperset(ad):
            return ad
        self._need_no_change.update(key for key in ad if key.lower() not in self.by_lower_case)
        return {self.by_lower_case[key.lower()]: ad[key] for key in ad if key.lower() in self.by_lower_case}


class _OfferReader:
    """Reads ads into offers. A large pool has only a few distinct offers, so each is parsed once and cached."""

    def __init__(self, settings: InfoSettings, spelling: _Spelling) -> None:
        self._settings = settings
        self._offer_names = _offer_attributes(settings)
        self._trait_names = _distinct(*_TRAITS, *settings.software.values())
        self._spelling = spelling
        self._offers: dict[bytes, SlotOffer | None] = {}
        self._traits: dict[bytes, Traits] = {}

    def read(self, ad: Ad) -> SlotOffer | None:
        """Return the ad's offer, or None if the ad has no number of cores."""
        key = _fingerprint(ad, self._offer_names)
        if key not in self._offers:
            self._offers[key] = self._offer(ad)
        return self._offers[key]

    def _offer(self, ad: Ad) -> SlotOffer | None:
        cores, memory = _amount(ad.get("Cpus")), _amount(ad.get("Memory"))
        if cores is None:
            return None
        presence = _presence(ad)
        state = _STATES.get(_text(ad.get("State")).lower(), SlotState.OTHER)
        if presence is not Presence.ONLINE:
            state = SlotState.OFFLINE
        resources = Size(cores, memory or 0, _amount(ad.get("GPUs")) or 0)
        return SlotOffer(
            traits=self._shared_traits(ad),
            kind=self._kind(ad, cores),
            state=state,
            presence=presence,
            running=state in (SlotState.CLAIMED, SlotState.PREEMPTING) and _text(ad.get("Activity")).lower() != "idle",
            # A Start that is an expression may depend on the job, so only a literal false means unwilling.
            willing=state is SlotState.UNCLAIMED and ad.get("Start") is not False and ad.get("Draining") is not True,
            resources=resources,
            states_memory=memory is not None,
            full_size=_total(ad, "TotalSlot", resources) if _amount(ad.get("TotalSlotCpus")) is not None else None,
            broken_cores=_amount(ad.get("BrokenSlotCpus")) or 0,
            startd_size=_total(ad, "Total", resources),
        )

    def _kind(self, ad: Ad, cores: int) -> SlotKind:
        if ad.get("PartitionableSlot") is True:
            return SlotKind.PARTITIONABLE
        if ad.get("DynamicSlot") is True:
            return SlotKind.DYNAMIC
        is_marked = self._site_attribute(ad, self._settings.whole_machine_attribute) is True
        has_every_core = cores > 1 and cores == ad.get("DetectedCpus")
        if is_marked or (has_every_core and self._settings.unmarked_whole_machine_slots):
            return SlotKind.WHOLE_MACHINE
        return SlotKind.STATIC

    def _shared_traits(self, ad: Ad) -> Traits:
        key = _fingerprint(ad, self._trait_names)
        if key not in self._traits:
            given = {name: ad[name] for name in self._trait_names if ad.get(name) is not None}
            plain = {name: value for name, value in given.items() if is_plain(value)}
            expressions = tuple(name for name in given if name not in plain)
            self._traits[key] = Traits(*identify(plain), plain, expressions, self._software(plain))
        return self._traits[key]

    def _software(self, ad: Ad) -> tuple[tuple[str, str | None], ...]:
        """Return each installed package with its version. An attribute that is just true gives no version."""
        installed = []
        for package, attribute in self._settings.software.items():
            if value := self._site_attribute(ad, attribute):
                installed.append((package, None if value is True else printable(str(value))))
        return tuple(installed)

    def _site_attribute(self, ad: Ad, name: str) -> object:
        """Return the value of an attribute that the site's settings name, in whatever case."""
        return ad.get(self._spelling.by_lower_case[name.lower()])


def _offer_attributes(settings: InfoSettings) -> tuple[str, ...]:
    detected = ("DetectedCpus",) if settings.unmarked_whole_machine_slots else ()
    site = (settings.whole_machine_attribute, *settings.software.values())
    return _distinct(*_TRAITS, *_SIZES, *_CONDITION, *detected, *site)


def _distinct(*names: str) -> tuple[str, ...]:
    """Return the names without repeats, ignoring case and keeping the first spelling."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name.lower(), name)
    return tuple(first.values())


def _fingerprint(ad: Ad, names: tuple[str, ...]) -> bytes:
    """Return a cache key for these attributes. Unlike a tuple, it can hold lists and tells true from 1."""
    return msgspec.json.encode(tuple(map(ad.get, names)))


def _presence(ad: Ad) -> Presence:
    if ad.get("Absent") is True:
        return Presence.ABSENT
    return Presence.OFFLINE if ad.get("Offline") is True else Presence.ONLINE


def _total(ad: Ad, prefix: str, at_least: Size) -> Size:
    """Return the size in the attributes that start with `prefix`, raised to `at_least` where it is smaller."""
    cores, memory, gpus = (_amount(ad.get(prefix + resource)) or 0 for resource in ("Cpus", "Memory", "GPUs"))
    return Size(max(cores, at_least.cores), max(memory, at_least.memory_mib), max(gpus, at_least.gpus))


def is_plain(value: object) -> bool:
    """Return whether the value is a number, a boolean or text, and not an expression or a list."""
    return isinstance(value, int | float) or _text(value) == value


def _text(value: object) -> str:
    """Return the value if it is plain text, or else an empty string."""
    return value if isinstance(value, str) and not value.startswith("/Expr(") else ""


def _amount(value: Any) -> int | None:
    """Return the value as an integer, or None if it is not a plausible amount."""
    return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST_AMOUNT else None
