"""Count the machines that a request with no overrides can run on."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cache

from infoprovider.aggregate.machines import Host, Machine
from infoprovider.model.platform_names import Selection, select
from infoprovider.model.platforms import Platform
from infoprovider.model.site import DefaultTarget, Queue
from infoprovider.model.slots import Traits


def machines_reached(hosts: Sequence[Host], queue: Queue, target: DefaultTarget, present: Set[Platform]) -> int:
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
