"""From slots to the summary: a pure function."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from infoprovider.aggregate.classes import listed_domains, machine_classes
from infoprovider.aggregate.machines import Host, Machine, assemble
from infoprovider.aggregate.reach import machines_reached
from infoprovider.model.platforms import HeadNode, Platform, either
from infoprovider.model.site import DefaultTarget, Site, TargetOverrides
from infoprovider.model.sizes import largest_in_queue, maximal, memory_step
from infoprovider.model.slots import Slots, class_attributes
from infoprovider.model.summary import (
    FileSystemDomain,
    Health,
    Jobs,
    MemoryClass,
    PlatformSummary,
    PoolSummary,
    QueueReach,
    ServingState,
    SlotState,
    Software,
    Usage,
)
from infoprovider.settings import InfoSettings
from infoprovider.support.quoting import printable, rsl_string

Key = TypeVar("Key")

_LEAST_VALIDITY_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    """All that a summary needs and no ad says."""

    site: Site
    settings: InfoSettings = field(default_factory=InfoSettings)
    overrides: TargetOverrides = field(default_factory=TargetOverrides)


def summarise(slots: Slots, head_node: HeadNode, setup: Setup, taken_at: float) -> PoolSummary:
    settings, target = setup.settings, setup.overrides.applied_to(head_node)
    all_hosts = assemble(slots.slots, settings.min_free_memory_mib)
    domains = listed_domains(all_hosts, {head_node.filesystem_domain.lower(), (target.filesystem_domain or "").lower()})
    hosts = [host for host in all_hosts if host.name not in slots.shut_out]
    by_platform: defaultdict[Platform, list[Host]] = defaultdict(list)
    for host in hosts:
        by_platform[host.platform].append(host)
    known = {host.platform for host in all_hosts}
    platforms = [
        _platform(platform, members, setup.site, target, domains, known)
        for platform, members in by_platform.items()
        if not all(host.absent for host in members)
    ]
    present = {host.name for host in hosts if not host.absent}
    return PoolSummary(
        site_name=settings.site_name or setup.site.hostname,
        site=setup.site,
        vos=settings.vos,
        outbound_network=settings.outbound_network,
        inbound_network=settings.inbound_network,
        health=Health.OK,
        problem=None,
        taken_at=taken_at,
        valid_seconds=max(_LEAST_VALIDITY_SECONDS, round(3 * settings.refresh_seconds)),
        head_node=head_node,
        default_target=target,
        machines=len(present),
        cores=Usage.sum(platform.cores for platform in platforms),
        gpus=Usage.sum(platform.gpus for platform in platforms),
        jobs=Jobs(sum(platform.jobs.running for platform in platforms)),
        platforms=tuple(sorted(platforms, key=lambda platform: (-platform.cores.total, platform.name))),
        absent_machines=len({host.name for host in hosts if host.absent} - present),
        unreadable_ads=slots.unreadable_ads,
        shut_out_machines=len({host.name for host in all_hosts if host.name in slots.shut_out}),
        # Those that are shut out stay among the classes, so that a refusal can name the site's clause as its cause.
        classes=machine_classes(all_hosts, domains),
        class_attributes=class_attributes(settings),
    )


def summarise_without_pool(head_node: HeadNode, setup: Setup, taken_at: float) -> PoolSummary:
    summary = replace(summarise(Slots([]), head_node, setup, taken_at), health=Health.NO_POOL)
    if not setup.site.fork_enabled:
        return replace(summary, serving_state=ServingState.CLOSED)
    return summary


def _platform(
    platform: Platform,
    hosts: Sequence[Host],
    site: Site,
    target: DefaultTarget,
    domains: set[str],
    known: set[Platform],
) -> PlatformSummary:
    present = [host for host in hosts if not host.absent]
    machines = Counter(host.machine for host in present)
    shares = [share for machine in machines for share in set(machine.shares)]
    offers = _tally((offer, count) for machine, count in machines.items() for offer in machine.offers)
    requirements = either(sorted({offer.traits.clause for offer in offers}))
    largest = maximal(share.size for share in shares)
    queues = {
        queue.name: QueueReach(machines_reached(present, queue, target, known), largest_in_queue(largest, queue))
        for queue in site.queues or (site.default_queue,)
    }
    default = queues[site.default_queue.name]
    return PlatformSummary(
        name=platform.name,
        os_family=platform.os_family,
        release=platform.release,
        arch=platform.arch,
        machines=len(present),
        absent_machines=len(hosts) - len(present),
        cores=Usage.sum(machine.cores.times(count) for machine, count in machines.items()),
        gpus=Usage.sum(machine.gpus.times(count) for machine, count in machines.items()),
        machines_by_state=_by_state((machine.state, count) for machine, count in machines.items()),
        slots_by_state=_by_state((offer.state, count) for offer, count in offers.items()),
        memory_classes=_memory_classes(machines),
        largest_jobs=default.largest_jobs,
        largest_jobs_now=largest_in_queue({share.free for share in shares if share.free}, site.default_queue),
        filesystem_domains=_domains(present, domains),
        software=_software(machines),
        jobs=Jobs(sum(count for offer, count in offers.items() if offer.running)),
        requirements=requirements,
        recipe=f"(condorsubmit=(requirements {rsl_string(requirements)})"
        "(should_transfer_files YES)(when_to_transfer_output ON_EXIT))",
        default_machines=default.default_machines,
        reached_by_default=default.default_machines > 0,
        queues=queues,
        is_default_system=any(target.suits(traits.attributes) for traits in {offer.traits for offer in offers}),
    )


def _by_state(counts: Iterable[tuple[SlotState, int]]) -> dict[SlotState, int]:
    """The four states that every pool has are always given; the others only when something is in them."""
    return dict.fromkeys((SlotState.UNCLAIMED, SlotState.CLAIMED, SlotState.OWNER, SlotState.DRAINED), 0) | _tally(
        counts
    )


def _memory_classes(machines: Counter[Machine]) -> tuple[MemoryClass, ...]:
    groups = defaultdict(list)
    for machine in machines:
        groups[memory_step(machine.memory_mib), machine.cores.total, machine.gpus.total].append(machine)
    return tuple(
        MemoryClass(
            memory_mib=min(machine.memory_mib for machine in group),
            cores=cores,
            gpus=gpus,
            machines=sum(machines[each] for each in group),
            full_machines=sum(machines[each] for each in group if each.cores.busy and not each.cores.free),
            unavailable_machines=sum(machines[each] for each in group if not each.cores.busy and not each.cores.free),
        )
        for (_, cores, gpus), group in sorted(groups.items(), reverse=True)
    )


def _domains(hosts: Sequence[Host], listed: set[str]) -> tuple[FileSystemDomain, ...]:
    counts = Counter(domain for host in hosts for domain in host.by_domain if domain)
    named = sorted((-counts[domain], domain) for domain in listed & counts.keys())
    domains = [FileSystemDomain(printable(domain), -count) for count, domain in named]
    if others := counts.total() - sum(domain.machines for domain in domains):
        domains.append(FileSystemDomain(None, others))
    return tuple(domains)


def _software(machines: Counter[Machine]) -> tuple[Software, ...]:
    installed = _tally(
        (package, count)
        for machine, count in machines.items()
        for package in {package for offer in machine.offers for package in offer.traits.software}
    )
    found = (Software(name, version, count) for (name, version), count in installed.items())
    return tuple(sorted(found, key=lambda software: (software.name, software.version or "")))


def _tally(counts: Iterable[tuple[Key, int]]) -> Counter[Key]:
    total: Counter[Key] = Counter()
    for key, count in counts:
        total[key] += count
    return total
