"""Turns a cluster's nodes into slots, and those into the summary."""

import time
from collections.abc import Sequence
from dataclasses import replace

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.errors import PoolError
from infoprovider.model.cluster import Partition
from infoprovider.model.platforms import arch_spellings, identify, local_head_node, opsys_spellings
from infoprovider.model.site import TargetOverrides
from infoprovider.model.slots import QueueAccess, Slot, SlotKind, SlotOffer, Slots, Traits
from infoprovider.model.summary import PoolSummary, Presence, Size, SlotState, Value
from infoprovider.slurm.cluster import cluster_of, read_nodes, read_partitions
from infoprovider.slurm.nodes import Hardware, Node, Nodes, parse_nodes
from infoprovider.slurm.queues import partitions_of, queue_access, with_time_limits
from infoprovider.slurm.settings import ClusterSettings

# A node with any other state or flag starts no job now. That includes the flags of later releases.
_WORKING = frozenset({"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"})
_SLOT_STATES = {
    SlotState.OFFLINE: {"DOWN", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN"},
    SlotState.DRAINED: {"DRAIN", "FAIL"},
    SlotState.OWNER: {"RESERVED", "MAINTENANCE"},
}


def survey(settings: ClusterSettings, setup: Setup) -> PoolSummary:
    """Read the live cluster and return its summary, without the numbers of jobs. Blocks, and raises `PoolError`."""
    taken_at = time.time()
    return summarise_nodes(read_nodes(settings), read_partitions(settings), settings, setup, taken_at)


def summarise_saved(text: str, settings: ClusterSettings, setup: Setup, taken_at: float) -> PoolSummary:
    """Return the summary of a saved `scontrol show nodes`. All partitions count as open, and as without limits."""
    nodes = parse_nodes(text, settings.features)
    if not nodes.names:
        raise PoolError("it has no node that is in a partition; expected the output of scontrol show nodes")
    names = sorted({name for node in nodes.names for name in node.hardware.partitions})
    return summarise_nodes(nodes, [Partition(name) for name in names], settings, setup, taken_at)


def summarise_nodes(
    nodes: Nodes, partitions: Sequence[Partition], settings: ClusterSettings, setup: Setup, taken_at: float
) -> PoolSummary:
    arches = settings.default_arches
    kinds, queues = {node.hardware for node in nodes.names}, setup.site.queues or (setup.site.default_queue,)
    access = {queue.name: queue_access(queue, kinds, partitions, arches) for queue in queues}
    traits = {kind: _traits(kind, {name: own[kind] for name, own in access.items() if kind in own}) for kind in kinds}
    in_service = {each.name for queue in queues for each in partitions_of(queue, partitions) if each.is_up}
    slots = []
    for node, names in nodes.names.items():
        offer = _offer(node, traits[node.hardware], is_served=not in_service.isdisjoint(node.hardware.partitions))
        slots += [Slot(name, name, "", None, offer) for name in names]
    site = replace(setup.site, queues=tuple(with_time_limits(queue, partitions) for queue in setup.site.queues))
    target = TargetOverrides(("LINUX",), tuple(arch_spellings(arch)[0] for arch in arches), any_filesystem_domain=True)
    setup = Setup(site, setup.settings, target, "slurm")
    summary = summarise(Slots(slots, nodes.unreadable), local_head_node(), setup, taken_at)
    return replace(summary, cluster=cluster_of(nodes, partitions))


def _traits(kind: Hardware, queues: dict[str, QueueAccess]) -> Traits:
    """Describe the platform in HTCondor's words, which readers of the cluster ads expect."""
    platform = kind.platform
    ad: dict[str, Value] = {"OpSys": opsys_spellings(platform.os_family)[0], "Arch": arch_spellings(platform.arch)[0]}
    if platform.release:
        ad["OpSysAndVer"] = platform.release
    return Traits(platform, identify(ad)[1], ad, (), kind.software, queues)


def _offer(node: Node, traits: Traits, *, is_served: bool) -> SlotOffer:
    size, used = node.hardware.size, node.used
    is_working = node.states <= _WORKING
    state = SlotState.CLAIMED if used.cores else SlotState.UNCLAIMED
    if not is_working:
        state = next((state for state, flags in _SLOT_STATES.items() if flags & node.states), SlotState.OTHER)
    left = (size.cores - used.cores, size.memory_mib - used.memory_mib, size.gpus - used.gpus)
    return SlotOffer(
        traits=traits,
        kind=SlotKind.PARTITIONABLE,
        state=state,
        presence=Presence.ONLINE,
        running=used.cores > 0,
        willing=is_working and is_served,
        resources=Size(*(max(amount, 0) for amount in left)),  # Slurm can oversubscribe a node.
        states_memory=used.memory_mib > 0,  # A cluster that does not schedule memory often leaves it at 1 MiB.
        full_size=size,
        broken_cores=0,
        startd_size=size,
    )
