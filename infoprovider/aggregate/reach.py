"""What each queue can get from a platform, and the machines that a request with no overrides can run on."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import cache

from infoprovider.aggregate.machines import Host, Machine
from infoprovider.model.platform_names import Selection, select
from infoprovider.model.platforms import Platform
from infoprovider.model.site import DefaultTarget, Queue
from infoprovider.model.sizes import largest_in_queue, maximal
from infoprovider.model.slots import Traits
from infoprovider.model.summary import QueueReach, Size, Usage


def queue_reach(
    hosts: Sequence[Host], machines: Counter[Machine], queue: Queue, target: DefaultTarget, present: Set[Platform]
) -> QueueReach:
    """Return what the queue can get from one platform's hosts, whose machines are counted in `machines`."""
    if all(machine.offers[0].traits.queues is None for machine in machines):
        largest = maximal(share.size for machine in machines for share in machine.shares)
        return QueueReach(_machines_reached(hosts, queue, target, present), largest_in_queue(largest, queue))
    usable = {each: access for each in machines if (access := (each.offers[0].traits.queues or {}).get(queue.name))}
    return QueueReach(
        sum(machines[machine] for machine, access in usable.items() if access.is_default),
        largest_in_queue({access.largest_job for access in usable.values()}, queue),
        Usage.sum(machine.cores.times(machines[machine]) for machine in usable),
    )


def largest_now(machines: Iterable[Machine], queue: Queue) -> tuple[Size, ...]:
    """Return the maximal sizes of a job that could start in the queue now."""
    sizes = set()
    for share in {share for machine in machines for share in machine.shares}:
        free, queues = share.free, share.offer.traits.queues
        if free and queues is None:
            sizes.add(free)
        elif free and queues and queue.name in queues:
            limit = queues[queue.name].largest_job
            sizes.add(Size(min(free.cores, limit.cores), min(free.memory_mib, limit.memory_mib), free.gpus))
    return largest_in_queue(sizes, queue)


def _machines_reached(hosts: Sequence[Host], queue: Queue, target: DefaultTarget, present: Set[Platform]) -> int:
    """Count the hosts that a plain job of the queue could run on. `present` are all the pool's platforms."""
    selections = [select(name, present) for name in queue.default_platform]
    if None in selections:
        return 0  # The job would be refused.

    @cache
    def suits(traits: Traits) -> bool:
        if not selections:
            return target.suits(traits.attributes)
        return any(_is_selected(traits, selection, target) for selection in selections if selection)

    def could_run(machine: Machine) -> bool:
        memory = queue.default_memory_mib or 0
        return any(suits(share.offer.traits) and share.potential.memory_mib >= memory for share in machine.shares)

    # A job that has a platform has its files transferred, so it may run in any file system domain.
    if selections or not target.filesystem_domain:
        machines = Counter(host.machine for host in hosts)
    else:
        domain = target.filesystem_domain.lower()
        machines = Counter(host.by_domain[domain] for host in hosts if domain in host.by_domain)
    return sum(count for machine, count in machines.items() if could_run(machine))


def _is_selected(traits: Traits, selection: Selection, target: DefaultTarget) -> bool:
    """Return whether a platform name selects a machine.

    If the name gives no system, the default system applies. If it gives no architecture, the default architecture
    applies, but only to machines with the default system.
    """
    if not selection.includes(traits.platform):
        return False
    if selection.platforms:
        return True
    has_default_system = target.has_system(traits.attributes)
    if not selection.os_family and not selection.release:
        return has_default_system
    if selection.arch or not has_default_system:
        return True
    return target.has_arch(traits.attributes)
