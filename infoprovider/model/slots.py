"""From a slot's ad, however odd, to the typed facts that counting needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import msgspec

from infoprovider.model.platforms import Platform, identify
from infoprovider.model.summary import Presence, Size, SlotState, Value
from infoprovider.settings import InfoSettings
from infoprovider.support.quoting import printable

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


class SlotKind(Enum):
    STATIC = auto()
    PARTITIONABLE = auto()
    DYNAMIC = auto()
    WHOLE_MACHINE = auto()
    """A static slot that offers again the cores of its startd's other slots."""


@dataclass(frozen=True, eq=False)
class Traits:
    """What a machine is and has installed. Slots that agree share one instance."""

    platform: Platform
    clause: str
    attributes: dict[str, Value]
    expressions: tuple[str, ...]
    """Attributes whose value is not a plain one."""
    software: tuple[tuple[str, str | None], ...]


class SlotOffer(msgspec.Struct, frozen=True, eq=False, gc=False):
    """All that a slot's ad says besides whose it is. Slots that agree share one instance, and are counted at once."""

    traits: Traits
    kind: SlotKind
    state: SlotState
    presence: Presence
    running: bool
    willing: bool
    """It would start a job, given the resources."""
    resources: Size
    """On a partitionable slot, what is left."""
    states_memory: bool
    full_size: Size | None
    """Of a partitionable slot that says."""
    broken_cores: int
    startd_size: Size


class Slot(msgspec.Struct, frozen=True, gc=False):
    name: str
    machine: str
    filesystem_domain: str
    mips: int | None
    offer: SlotOffer

    @property
    def startd(self) -> str:
        """What follows `slot1@` in the name."""
        return self.name.partition("@")[2]

    @property
    def parent_name(self) -> str:
        """`slot1_7@host` was cut from `slot1@host`."""
        prefix, at, startd = self.name.partition("@")
        return prefix.rpartition("_")[0] + at + startd


@dataclass(frozen=True)
class Slots:
    """A pool's slots, without the backfill slots, which only offer the same hardware again."""

    slots: list[Slot]
    unreadable_ads: int = 0
    shut_out: frozenset[str] = frozenset()
    """The hosts that the site's requirements keep every job from."""


def class_attributes(settings: InfoSettings) -> tuple[str, ...]:
    """The attributes that describe a class of machine."""
    return _distinct(*_TRAITS, *_SIZES, "FileSystemDomain", *settings.software.values())


def projection(settings: InfoSettings) -> tuple[str, ...]:
    """All that is asked of a collector. A full ad has hundreds of attributes, and names the user."""
    return _distinct("Name", "Machine", "Mips", "FileSystemDomain", *_offer_attributes(settings))


def read_slots(ads: Iterable[Ad], settings: InfoSettings) -> Slots:
    """Ads of other daemons are passed over. A slot's ad without a name or a number of cores is unreadable."""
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
    return Slots(slots, unreadable)


def has_start_policy(ad: Ad) -> bool:
    """Whether the slot is idle and has an expression for Start, which then decides whether its cores are free."""
    return ad.get("State") == SlotState.UNCLAIMED and isinstance(ad.get("Start"), str)


def host_name(machine: object, slot_name: object) -> str:
    return (_text(machine) or _text(slot_name).rpartition("@")[2]).lower()


class _Spelling:
    """Attribute names ignore case, and a dict's keys do not."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.by_lower_case = {name.lower(): name for name in names}
        self._harmless = set(names)

    def respelled(self, ad: Ad) -> Ad:
        """The ad, with any of the names spelled as they were given."""
        if self._harmless.issuperset(ad):
            return ad
        self._harmless.update(key for key in ad if key.lower() not in self.by_lower_case)
        return {name: value for key, value in ad.items() if (name := self.by_lower_case.get(key.lower()))}


class _OfferReader:
    """A big pool says the same few things over and over, so each is understood once."""

    def __init__(self, settings: InfoSettings, spelling: _Spelling) -> None:
        self._settings = settings
        self._offer_names = _offer_attributes(settings)
        self._trait_names = _distinct(*_TRAITS, *settings.software.values())
        self._spelling = spelling
        self._offers: dict[bytes, SlotOffer | None] = {}
        self._traits: dict[bytes, Traits] = {}

    def read(self, ad: Ad) -> SlotOffer | None:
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
            # A Start that is an expression may depend on the job, so only a literal false is a no.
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
        marked = self._site_attribute(ad, self._settings.whole_machine_attribute) is True
        if marked or (self._settings.unmarked_whole_machine_slots and 1 < cores == ad.get("DetectedCpus")):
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
        values = ((package, self._site_attribute(ad, name)) for package, name in self._settings.software.items())
        return tuple((package, None if value is True else printable(str(value))) for package, value in values if value)

    def _site_attribute(self, ad: Ad, name: str) -> Any:
        return ad.get(self._spelling.by_lower_case[name.lower()])


def _offer_attributes(settings: InfoSettings) -> tuple[str, ...]:
    detected = ("DetectedCpus",) if settings.unmarked_whole_machine_slots else ()
    site = (settings.whole_machine_attribute, *settings.software.values())
    return _distinct(*_TRAITS, *_SIZES, *_CONDITION, *detected, *site)


def _distinct(*names: str) -> tuple[str, ...]:
    """The first spelling of each name: attribute names ignore case."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name.lower(), name)
    return tuple(first.values())


def _fingerprint(ad: Ad, names: tuple[str, ...]) -> bytes:
    """Unlike a tuple of the values, it takes lists, and tells true from 1."""
    return msgspec.json.encode(tuple(map(ad.get, names)))


def _presence(ad: Ad) -> Presence:
    if ad.get("Absent") is True:
        return Presence.ABSENT
    return Presence.OFFLINE if ad.get("Offline") is True else Presence.ONLINE


def _total(ad: Ad, prefix: str, at_least: Size) -> Size:
    cores, memory, gpus = (_amount(ad.get(prefix + resource)) or 0 for resource in ("Cpus", "Memory", "GPUs"))
    return Size(max(cores, at_least.cores), max(memory, at_least.memory_mib), max(gpus, at_least.gpus))


def is_plain(value: object) -> bool:
    """Whether it is a number, a boolean or text, and no expression or list."""
    return isinstance(value, int | float) or _text(value) == value


def _text(value: object) -> str:
    return value if isinstance(value, str) and not value.startswith("/Expr(") else ""


def _amount(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST_AMOUNT else None
