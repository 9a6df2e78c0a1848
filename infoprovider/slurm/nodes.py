"""Reads the text of `scontrol show nodes`, with or without --oneliner and --details."""

import platform
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from infoprovider.model.platforms import ARCHITECTURES, UNKNOWN, Platform, normal_arch, normal_os_family
from infoprovider.model.summary import Size
from infoprovider.slurm.settings import Feature


def _up_to(key: str) -> str:
    """Return a pattern for any text and then `key`. It is three times as fast as `.*?`."""
    return f"(?:[^{key[0]}]*{key[0]})+?{key[1:]}"


# Features, reasons and comments may have any text, even line breaks. So a value is taken only where the fields around
# it are in scontrol's order, and nothing after AllocTRES is read.
_START = re.compile(r"\nNodeName=(?=\S+ (?:Arch=\S* )?(?:CpuBind=\S* )?CoresPerSocket=)")
_NODE = re.compile(
    r"(?P<name>[^\s,\[\]]+) (?:Arch=(?P<arch>\S*) )?"
    rf"{_up_to('CPUAlloc=')}(?P<busy>\d+) (?:CPUEfctv=(?P<usable>\d+) )?CPUTot=(?P<cores>\d+) "
    rf"{_up_to('ActiveFeatures=')}(?P<features>.*?)\s+Gres=(?P<gres>\S*)\s+"
    r"(?:GresDrain=\S*\s+)?(?:GresUsed=(?P<gres_used>\S*)\s+)?(?=NodeAddr=|RealMemory=\d+ AllocMem=)"
    r"(?:(?:NodeAddr|NodeHostName|BcastAddr|Port|Version)=\S*\s+)*(?:OS=(?P<system>\S*))?"
    rf"{_up_to('RealMemory=')}(?P<memory>\d+) AllocMem=(?P<memory_used>\d+) \S+ "
    rf"(?P<layout>{_up_to('State=')})(?P<state>\S+) ThreadsPerCore=(?P<membership>{_up_to('BootTime=')})"
    rf"{_up_to('AllocTRES=')}(?:\S*?gres/gpu=(?P<gpus_used>\d+))?",
    re.DOTALL | re.ASCII,
)
_HARDWARE_FIELDS = ("arch", "system", "usable", "cores", "memory", "layout", "gres", "features", "membership")
_ON_DEMAND = frozenset({"CLOUD", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_ABSENT = _ON_DEMAND | {"DOWN", "DRAIN", "NOT_RESPONDING", "FUTURE"}
_STATE_FIELDS = ("busy", "memory_used", "gres_used", "gpus_used", "state")
_OTHER_ARCHITECTURES = ("ppc64le", "ppc64", "riscv64", "s390x")


@dataclass(frozen=True)
class Hardware:
    """What stays the same about a node while jobs come and go."""

    platform: Platform
    software: tuple[tuple[str, str | None], ...]
    partitions: tuple[str, ...]
    size: Size
    """What jobs can have: the cores and memory that are kept for the system are left out."""


class Node(NamedTuple):
    """A node without its name, so that equal nodes are handled once."""

    hardware: Hardware
    used: Size
    states: frozenset[str]
    """The state and its flags, such as MIXED and DRAIN."""


@dataclass(frozen=True)
class Nodes:
    names: dict[Node, list[str]]
    unreadable: int
    are_registering: bool = False
    """Some that are in service have not yet told their architecture, as just after the controller has started."""


def is_node_listing(text: str) -> bool:
    return text.startswith("NodeName=")


def parse_nodes(text: str, features: Mapping[str, Feature]) -> Nodes:
    """Read the nodes, except those that no job can reach: they are in no partition, or do not exist yet."""
    alike: defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    seen, unreadable = set(), 0
    for entry in _START.split(f"\n{text}")[1:]:
        if not (found := _NODE.match(entry)):
            unreadable += 1
        elif (name := found[1]) not in seen:
            seen.add(name)
            alike[found.group(*_HARDWARE_FIELDS), found.group(*_STATE_FIELDS)].append(name)
    kinds = {fields: _hardware(features, *fields) for fields in {fields for fields, _ in alike}}
    arches = {kind.platform.arch for kind in kinds.values()} - {UNKNOWN} or {normal_arch(platform.machine())}
    are_registering = any(
        kinds[fields].platform.arch == UNKNOWN and not _states(now[-1]) & _ABSENT for fields, now in alike
    )
    nodes: defaultdict[Node, list[str]] = defaultdict(list)
    for (fields, (cores, memory, gres, gpus, state)), names in alike.items():
        used = Size(int(cores), int(memory), _gpus(gres or "") or int(gpus or 0))
        kind, states = kinds[fields], _states(state)
        # A node that is started on demand says what it is only after a job has been sent to it.
        if kind.platform.arch == UNKNOWN and states & _ON_DEMAND and len(arches) == 1 and not are_registering:
            kind = replace(kind, platform=replace(kind.platform, arch=min(arches)))
        if kind.partitions and "FUTURE" not in states:
            nodes[Node(kind, used, states)] += names
    return Nodes(dict(nodes), unreadable, are_registering)


def _hardware(features: Mapping[str, Feature], *values: str | None) -> Hardware:
    fields = {key: value or "" for key, value in zip(_HARDWARE_FIELDS, values, strict=True)}
    names = fields["features"].split(",")
    known = [features[name] for name in names if name in features]
    software = {name: version for feature in known for name, version in feature.software.items() if version}
    release = next((feature.release for feature in known if feature.release), "")
    arches = [fields["arch"], *(feature.arch for feature in known), *filter(_is_architecture, names)]
    arch = normal_arch(next(filter(None, arches), ""))
    optional = dict(
        re.findall(r"(MemSpecLimit(?==\d+\s)|Partitions)=(\S+)", f"{fields['layout']} {fields['membership']}")
    )
    memory = int(fields["memory"]) - int(optional.get("MemSpecLimit", 0))
    return Hardware(
        platform=Platform(normal_os_family(fields["system"] or "linux"), release, arch),
        software=tuple((name, None if version is True else str(version)) for name, version in sorted(software.items())),
        partitions=tuple(filter(None, optional.get("Partitions", "").split(","))),
        size=Size(int(fields["usable"] or fields["cores"]), max(memory, 0), _gpus(fields["gres"])),
    )


@lru_cache
def _states(state: str) -> frozenset[str]:
    return frozenset(state.replace("*", "+NOT_RESPONDING").split("+"))


def _is_architecture(feature: str) -> bool:
    # Sites use "intel" and "x86" for the maker and the family, where HTCondor means 32 bits.
    arch = normal_arch(feature)
    return arch in _OTHER_ARCHITECTURES or (arch in ARCHITECTURES and arch != "i386")


@lru_cache
def _gpus(gres: str) -> int:
    """Count the GPUs in a text such as `gpu:a100:2(S:0,1),gpu:t4:1,mps:200`."""
    total = 0
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        if found := re.fullmatch(r"gpu(?::.*?)??(?::([0-9]+))?", item):
            total += int(found[1] or 1)
    return total
