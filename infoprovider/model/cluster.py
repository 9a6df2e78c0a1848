"""A cluster's nodes and partitions, for a batch system that is told which nodes a job may have."""

from dataclasses import dataclass

from infoprovider.model.platforms import Platform


@dataclass(frozen=True)
class NodeGroup:
    """Nodes that no request can tell apart. It includes those that are down or drained, since they may come back."""

    names: str  # as `node_lists` writes them
    count: int
    platform: Platform
    cores: int  # these three are what one job can get on one node
    memory_mib: int
    gpus: int
    partitions: tuple[str, ...]
    software: tuple[tuple[str, str | None], ...] = ()  # each package's name, and its version if that is known


@dataclass(frozen=True)
class Partition:
    """A partition and its limits for one job; None is no limit."""

    name: str
    is_default: bool = False
    is_offered: bool = True  # it is neither hidden, nor only for root or reservations, and it is up
    groups: tuple[str, ...] = ()  # the Unix groups that may use it; none means everyone
    max_seconds: int | None = None
    min_nodes: int = 0
    max_nodes: int | None = None
    max_cores_per_node: int | None = None
    max_memory_mib_per_node: int | None = None
    is_up: bool = True  # it starts jobs
    default_seconds: int | None = None
    accounts: tuple[str, ...] = ()  # Slurm's accounts that may use it; none means all
    qos: tuple[str, ...] = ()  # the same for QOS

    def serves(self, named: str | None) -> bool:
        """Tell whether a queue sends jobs here. `named` is the queue's partition, if it has one."""
        return self.name == named if named else self.is_default or self.is_offered

    def allowed_cores(self, node_cores: int) -> int:
        return min(node_cores, self.max_cores_per_node or node_cores)

    def allowed_memory(self, node_mib: int) -> int:
        return min(node_mib, self.max_memory_mib_per_node or node_mib)


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[NodeGroup, ...]
    partitions: tuple[Partition, ...]
    is_starting: bool = False  # so some nodes' platforms are not known yet
