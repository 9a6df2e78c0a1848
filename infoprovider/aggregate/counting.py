"""Count a pool's slots into its summary."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from infoprovider.aggregate.classes import listed_domains, machine_classes
from infoprovider.aggregate.machines import Host, Machine, assemble
from infoprovider.aggregate.reach import largest_now, queue_reach
from infoprovider.model.platforms import HeadNode, Platform, either
from infoprovider.model.site import DefaultTarget, Site, TargetOverrides
from infoprovider.model.sizes import memory_step
from infoprovider.model.slots import Slots
from infoprovider.model.summary import (
    FileSystemDomain,
    Health,
    Jobs,
    MemoryClass,
    PlatformSummary,
    PoolSummary,
    ServingState,
    SlotState,
    Software,
    Usage,
)
from infoprovider.settings import InfoSettings
from infoprovider.support.quoting import printable

Key = TypeVar("Key")

_MIN_VALID_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    """The part of a summary's input that comes from the site's configuration."""

    site: Site
    settings: InfoSettings = field(default_factory=InfoSettings)
    overrides: TargetOverrides = field(default_factory=TargetOverrides)
    manager: str = "condor"


def summarise(slots: Slots, head_node: HeadNode, setup: Setup, taken_at: float) -> PoolSummary:
    """Return the summary of these slots, which were read at `taken_at`. It has no numbers of waiting jobs."""
    settings, target = setup.settings, setup.overrides.applied_to(head_node)
    all_hosts = assemble(slots.slots, settings.min_free_memory_mib)
    domains = listed_domains(all_hosts, {head_node.filesystem_domain.lower(), (target.filesystem_domain or "").lower()})
    hosts = [host for host in all_hosts if host.name not in slots.shut_out]
    by_platform: defaultdict[Platform, list[Host]] = defaultdict(list)
    for host in hosts:
        by_platform[host.platform].append(host)
    known = {host.platform for host in all_hosts}
    platforms = [
        _platform(platform, members, setup.site, target, domains, known, slots.recipe)
        for platform, members in by_platform.items()
        if not all(host.absent for host in members)
    ]
    present = {host.name for host in hosts if not host.absent}
    return PoolSummary(
        site_name=settings.site_name or setup.site.hostname,
        site=setup.site,
        vos=settings.vos or (),
        outbound_network=settings.outbound_network,
        inbound_network=settings.inbound_network,
        benchmark=settings.benchmark,
        physical_cpus=settings.physical_cpus,
        swap_mib=settings.swap_mib,
        health=Health.OK,
        problem=None,
        taken_at=taken_at,
        valid_seconds=max(_MIN_VALID_SECONDS, round(3 * settings.refresh_seconds)),
        head_node=head_node,
        default_target=target,
        machines=len(present),
        cores=Usage.sum(platform.cores for platform in platforms),
        gpus=Usage.sum(platform.gpus for platform in platforms),
        jobs=Jobs(sum(platform.jobs.running for platform in platforms)),
        platforms=largest_first(platforms),
        absent_machines=len({host.name for host in hosts if host.absent} - present),
        unreadable_ads=slots.unreadable_ads,
        shut_out_machines=len({host.name for host in all_hosts if host.name in slots.shut_out}),
        # The classes include machines that are shut out, so that a refusal can name the site's clause as its cause.
        classes=machine_classes(all_hosts, domains) if slots.class_attributes else (),
        class_attributes=slots.class_attributes,
        manager=setup.manager,
    )


def summarise_without_pool(head_node: HeadNode, setup: Setup, taken_at: float) -> PoolSummary:
    """Return the summary of a site that has only its head node. If fork is disabled too, the site is closed."""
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
    recipe: Callable[[str], str] | None,
) -> PlatformSummary:
    """Summarise the hosts of one platform. `domains` are those to list by name; `known` are all the platforms."""
    present = [host for host in hosts if not host.absent]
    machines = Counter(host.machine for host in present)
    offers = tally((offer, count) for machine, count in machines.items() for offer in machine.offers)
    requirements = either(sorted({offer.traits.clause for offer in offers}))
    queues = {
        queue.name: queue_reach(present, machines, queue, target, known)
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
        largest_jobs_now=largest_now(machines, site.default_queue),
        filesystem_domains=_domains(present, domains),
        software=_software(machines),
        jobs=Jobs(sum(count for offer, count in offers.items() if offer.running)),
        requirements=requirements,
        recipe=recipe(requirements) if recipe else f"(platform={platform.name})",
        default_machines=default.default_machines,
        reached_by_default=default.default_machines > 0,
        queues=queues,
        is_default_system=any(target.suits(traits.attributes) for traits in {offer.traits for offer in offers}),
    )


def _by_state(counts: Iterable[tuple[SlotState, int]]) -> dict[SlotState, int]:
    """Add up the counts by state. The four common states are always listed, and the others only if they occur."""
    common = (SlotState.UNCLAIMED, SlotState.CLAIMED, SlotState.OWNER, SlotState.DRAINED)
    return dict.fromkeys(common, 0) | tally(counts)


def _memory_classes(machines: Counter[Machine]) -> tuple[MemoryClass, ...]:
    """Group machines by cores, GPUs and similar memory, with the most memory first."""
    groups = defaultdict(list)
    for machine in machines:
        groups[memory_step(machine.memory_mib), machine.cores.total, machine.gpus.total].append(machine)
    classes = []
    for (_, cores, gpus), group in sorted(groups.items(), reverse=True):
        memory = min(machine.memory_mib for machine in group)
        total = sum(machines[machine] for machine in group)
        full = sum(machines[machine] for machine in group if machine.cores.busy and not machine.cores.free)
        unavailable = sum(machines[machine] for machine in group if not machine.cores.busy and not machine.cores.free)
        classes.append(MemoryClass(memory, cores, gpus, total, full, unavailable))
    return tuple(classes)


def _domains(hosts: Sequence[Host], listed: set[str]) -> tuple[FileSystemDomain, ...]:
    """Count the hosts in each listed domain, largest first, and then those in all other domains together."""
    counts = Counter(domain for host in hosts for domain in host.by_domain if domain)
    names = sorted(listed & counts.keys(), key=lambda name: (-counts[name], name))
    domains = [FileSystemDomain(printable(name), counts[name]) for name in names]
    if others := counts.total() - sum(domain.machines for domain in domains):
        domains.append(FileSystemDomain(None, others))
    return tuple(domains)


def _software(machines: Counter[Machine]) -> tuple[Software, ...]:
    found = []
    for machine, count in machines.items():
        packages = {package for offer in machine.offers for package in offer.traits.software}
        found += [Software(name, version, count) for name, version in packages]
    return added_software(found)


def added_software(packages: Iterable[Software]) -> tuple[Software, ...]:
    """Add up the machines that have each version of each package, and sort the packages by name."""
    installed = tally(((package.name, package.version), package.machines) for package in packages)
    added = (Software(name, version, count) for (name, version), count in installed.items())
    return tuple(sorted(added, key=lambda software: (software.name, software.version or "")))


def largest_first(platforms: Iterable[PlatformSummary]) -> tuple[PlatformSummary, ...]:
    return tuple(sorted(platforms, key=lambda platform: (-platform.cores.total, platform.name)))


def tally(counts: Iterable[tuple[Key, int]]) -> Counter[Key]:
    """Add up the counts that have the same key."""
    total: Counter[Key] = Counter()
    for key, count in counts:
        total[key] += count
    return total
