"""Group the pool's slots into a few classes of machine, against which requests are matched."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import msgspec

from infoprovider.aggregate.machines import Host, Machine, Share
from infoprovider.model.sizes import maximal, memory_step
from infoprovider.model.slots import SlotKind, Traits
from infoprovider.model.summary import MachineClass, Presence, Value

_MAX_DOMAINS = 12


class _Key(msgspec.Struct, frozen=True, gc=False):
    """What the slots of one class have in common. `domain` is None for all the unlisted domains."""

    traits: Traits
    domain: str | None
    presence: Presence
    partitionable: bool
    cores: int
    memory_step: int
    gpus: int
    startd_cores: int
    startd_memory_step: int


@dataclass
class _Members:
    """The slots and hosts that belong to one class."""

    shares: list[Share] = field(default_factory=list)
    hosts: list[Host] = field(default_factory=list)
    slots: int = 0


def listed_domains(hosts: Sequence[Host], wanted: set[str]) -> set[str]:
    """Choose the file system domains to list by name.

    By default HTCondor gives each host its own domain. If there are too many, keep `wanted` and the largest shared
    ones.
    """
    counts = Counter(domain for host in hosts for domain in host.by_domain)
    if len(counts) <= _MAX_DOMAINS:
        return set(counts)
    shared = sorted((-count, domain) for domain, count in counts.items() if count > 1)
    return wanted | {domain for _, domain in shared[:_MAX_DOMAINS]}


def machine_classes(hosts: Sequence[Host], domains: set[str]) -> tuple[MachineClass, ...]:
    """Group the hosts' slots into classes. Only the file system domains in `domains` are told apart."""
    alike: defaultdict[tuple[Machine, str | None], list[Host]] = defaultdict(list)
    for host in hosts:
        for name, machine in host.by_domain.items():
            alike[machine, name if name in domains else None].append(host)
    classes: defaultdict[_Key, _Members] = defaultdict(_Members)
    key_of = cache(_key)
    for (machine, domain), group in alike.items():
        keys = [key_of(share, domain) for share in machine.shares]
        for key, share in zip(keys, machine.shares, strict=True):
            classes[key].shares.append(share)
            classes[key].slots += len(group)
        for key in set(keys):
            classes[key].hosts += group
    described = (_describe(key, members, domains) for key, members in classes.items())
    return tuple(sorted(described, key=lambda group: (group.platform, -group.machines, str(group.attributes))))


def _key(share: Share, domain: str | None) -> _Key:
    offer, size = share.offer, share.potential
    return _Key(
        traits=offer.traits,
        domain=domain,
        presence=offer.presence,
        partitionable=offer.kind in (SlotKind.PARTITIONABLE, SlotKind.DYNAMIC),
        cores=size.cores,
        memory_step=memory_step(size.memory_mib),
        gpus=size.gpus,
        startd_cores=max(offer.startd_size.cores, size.cores),
        startd_memory_step=memory_step(max(offer.startd_size.memory_mib, size.memory_mib)),
    )


def _describe(key: _Key, members: _Members, domains: set[str]) -> MachineClass:
    memory = max(share.potential.memory_mib for share in members.shares)
    attributes: dict[str, Value] = key.traits.attributes | {
        "Cpus": key.cores,
        "Memory": memory,
        "GPUs": key.gpus,
        "TotalCpus": key.startd_cores,
        "TotalMemory": max(memory, *(share.offer.startd_size.memory_mib for share in members.shares)),
    }
    if key.partitionable:
        attributes["PartitionableSlot"] = True
    domain, unknown = key.domain, key.traits.expressions
    if domain is None:
        # One unlisted domain stands for them all, so a job that requires a listed domain does not match this class.
        domain = min(members.hosts[0].by_domain.keys() - domains)
        unknown += ("FileSystemDomain",)
    if domain:
        attributes["FileSystemDomain"] = domain
    speeds = [host.mips for host in members.hosts if host.mips]
    return MachineClass(
        platform=key.traits.platform,
        attributes=attributes,
        unknown=unknown,
        presence=key.presence,
        machines=len(members.hosts),
        slots=members.slots,
        mips=statistics.median_low(speeds) if speeds else None,
        free=maximal(share.free for share in members.shares if share.free),
    )
