"""Reads the text of `scontrol show nodes`, with or without --oneliner and --details."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from infoprovider.model.platforms import ARCHITECTURES, UNKNOWN, Platform, normal_arch, normal_os_family
from infoprovider.model.summary import Size
from infoprovider.slurm.settings import Feature

# Features, reasons and comments may have any text, even line breaks. So a value is taken only where the fields around
# it are in scontrol's order, and nothing after AllocTRES is read.
_START = re.compile(r"\nNodeName=(?=\S+ (?:Arch=\S* )?(?:CpuBind=\S* )?CoresPerSocket=)")
_NODE = re.compile(
    r"(?P<name>[^\s,\[\]]+) (?:Arch=(?P<arch>\S*) )?.*?"
    r"CPUAlloc=(?P<busy>\d+) (?:CPUEfctv=(?P<usable>\d+) )?CPUTot=(?P<cores>\d+) .*?"
    r"\sActiveFeatures=(?P<features>.*?)\s+Gres=(?P<gres>\S*)\s+(?:GresDrain=\S*\s+)?(?:GresUsed=(?P<gres_used>\S*)\s+)?"
    r"(?:NodeAddr=.*?)??(?:OS=(?P<system>\S*).*?)?RealMemory=(?P<memory>\d+) AllocMem=(?P<memory_used>\d+) .*?"
    r"(?:MemSpecLimit=(?P<memory_kept>\d+)\s.*?)?State=(?P<state>\S+) ThreadsPerCore=.*?"
    r"(?:Partitions=(?P<partitions>\S*)\s+)?BootTime=.*?\sAllocTRES=(?:\S*?gres/gpu=(?P<gpus_used>\d+))?",
    re.DOTALL | re.ASCII,
)
_OTHER_ARCHITECTURES = ("ppc64le", "ppc64", "riscv64", "s390x")

Packages = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Node:
    """A node without its name, so that equal nodes are handled once."""

    platform: Platform
    software: Packages
    partitions: tuple[str, ...]
    size: Size
    """What jobs can have: the cores and memory that are kept for the system are left out."""
    used: Size
    states: frozenset[str]
    """The state and its flags, such as MIXED and DRAIN."""


def parse_nodes(text: str, features: Mapping[str, Feature]) -> tuple[dict[Node, list[str]], int]:
    """Return the names of each kind of node, and how many entries could not be read.

    Nodes that no job can reach are left out: those in no partition, and those that do not exist yet.
    """
    alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    seen, unreadable = set(), 0
    for entry in _START.split(f"\n{text}")[1:]:
        if not (found := _NODE.match(entry)):
            unreadable += 1
        elif (name := found[1]) not in seen:
            seen.add(name)
            alike[found.groups("")[1:]].append(name)
    _, *keys = _NODE.groupindex
    nodes = [(_node(dict(zip(keys, values, strict=True)), features), names) for values, names in alike.items()]
    arches = {node.platform.arch for node, _ in nodes} - {UNKNOWN}
    kinds: defaultdict[Node, list[str]] = defaultdict(list)
    for node, names in nodes:
        if node.platform.arch == UNKNOWN and len(arches) == 1:
            node = replace(node, platform=replace(node.platform, arch=min(arches)))
        if node.partitions and "FUTURE" not in node.states:
            kinds[node] += names
    return dict(kinds), unreadable


def _node(fields: dict[str, str], features: Mapping[str, Feature]) -> Node:
    names = fields["features"].split(",")
    known = [features[name] for name in names if name in features]
    software = {name: version for feature in known for name, version in feature.software.items() if version}
    release = next((feature.release for feature in known if feature.release), "")
    arches = [fields["arch"], *(feature.arch for feature in known), *filter(_is_architecture, names)]
    arch = normal_arch(next(filter(None, arches), ""))
    memory = int(fields["memory"]) - int(fields["memory_kept"] or 0)
    gpus_used = _gpus(fields["gres_used"]) or int(fields["gpus_used"] or 0)
    return Node(
        platform=Platform(normal_os_family(fields["system"] or "linux"), release, arch),
        software=tuple((name, None if version is True else str(version)) for name, version in sorted(software.items())),
        partitions=tuple(filter(None, fields["partitions"].split(","))),
        size=Size(int(fields["usable"] or fields["cores"]), max(memory, 0), _gpus(fields["gres"])),
        used=Size(int(fields["busy"]), int(fields["memory_used"]), gpus_used),
        states=frozenset(fields["state"].replace("*", "+NOT_RESPONDING").split("+")),
    )


def _is_architecture(feature: str) -> bool:
    # Sites use "intel" and "x86" for the maker and the family, where HTCondor means 32 bits.
    arch = normal_arch(feature)
    return arch in _OTHER_ARCHITECTURES or (arch in ARCHITECTURES and arch != "i386")


def _gpus(gres: str) -> int:
    """Count the GPUs in a text such as `gpu:a100:2(S:0,1),gpu:t4:1,mps:200`."""
    total = 0
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        if found := re.fullmatch(r"gpu(?::.*?)??(?::([0-9]+))?", item):
            total += int(found[1] or 1)
    return total
