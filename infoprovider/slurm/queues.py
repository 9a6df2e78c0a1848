"""What each of the gateway's queues can get from a cluster. The rules are those of the job manager's placement."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from infoprovider.model.cluster import Partition
from infoprovider.model.platform_names import select_with_arch
from infoprovider.model.site import Queue
from infoprovider.model.slots import QueueAccess
from infoprovider.model.summary import Size
from infoprovider.slurm.nodes import Hardware


def partitions_of(queue: Queue, partitions: Iterable[Partition]) -> list[Partition]:
    return [partition for partition in partitions if partition.serves(queue.partition)]


def with_time_limits(queue: Queue, partitions: Iterable[Partition]) -> Queue:
    """Return the queue with the time that Slurm allows its jobs, and gives to one that asks for none."""
    if not (own := partitions_of(queue, partitions)):
        return queue
    limits = [partition.max_seconds or 0 for partition in own]
    limit = min(filter(None, (queue.max_wall_seconds, max(limits) if all(limits) else None)), default=None)
    usual = max(own, key=lambda partition: partition.is_default)
    default = queue.default_wall_seconds or queue.max_wall_seconds or usual.default_seconds or usual.max_seconds
    if default and limit:
        default = min(default, limit)
    return replace(queue, max_wall_seconds=limit, default_wall_seconds=default)


def queue_access(
    queue: Queue, kinds: Collection[Hardware], partitions: Sequence[Partition], default_arches: Collection[str]
) -> dict[Hardware, QueueAccess]:
    """Return each kind of node that the queue can use."""
    own = partitions_of(queue, partitions)
    places = [(kind, each, _allowed(kind.size, each)) for kind in kinds for each in own if each.name in kind.partitions]
    present = {kind.platform for kind in kinds}
    wanted = {platform for platform in present if platform.arch in default_arches}
    if queue.default_platform:
        named = [select_with_arch(name, present, default_arches) for name in queue.default_platform]
        wanted = set() if None in named else {platform for each in named for platform in each or ()}
    seconds = queue.default_wall_seconds or queue.max_wall_seconds or 0
    able = [
        (kind, partition)
        for kind, partition, size in places
        if kind.platform in wanted
        and size.memory_mib >= (queue.default_memory_mib or 0)
        and seconds <= (partition.max_seconds or seconds)
        and partition.min_nodes <= 1
        and (partition.is_default or queue.partition or not partition.groups)
    ]
    # A job keeps to the default partition, except for the architectures that it lacks.
    in_default = {kind.platform.arch for kind, partition in able if partition.is_default}
    plain = {kind for kind, partition in able if partition.is_default or kind.platform.arch not in in_default}
    return {kind: QueueAccess(size, kind in plain) for kind, _, size in sorted(places, key=lambda place: place[2])}


def _allowed(size: Size, partition: Partition) -> Size:
    return Size(partition.allowed_cores(size.cores), partition.allowed_memory(size.memory_mib), size.gpus)
