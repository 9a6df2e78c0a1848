"""Reads a cluster's nodes and partitions."""

import re
from collections import defaultdict
from collections.abc import Iterable

from infoprovider.model.cluster import Cluster, NodeGroup, Partition
from infoprovider.model.node_lists import compress
from infoprovider.slurm.commands import run
from infoprovider.slurm.nodes import Hardware, Nodes, parse_nodes
from infoprovider.slurm.settings import ClusterSettings


def read_cluster(settings: ClusterSettings) -> Cluster:
    """Blocks, and raises `PoolError`."""
    return cluster_of(read_nodes(settings), read_partitions(settings))


def read_nodes(settings: ClusterSettings) -> Nodes:
    """Only scontrol tells a node's architecture, so sinfo is of no use here."""
    return parse_nodes(run(settings, "scontrol", "--all", "--details", "show", "nodes"), settings.features)


def read_partitions(settings: ClusterSettings) -> list[Partition]:
    lines = run(settings, "scontrol", "--all", "--oneliner", "show", "partitions").splitlines()
    return [_partition(dict(re.findall(r"(\w+)=(\S*)", line))) for line in lines if line.startswith("PartitionName=")]


def cluster_of(nodes: Nodes, partitions: Iterable[Partition]) -> Cluster:
    """Group the nodes that differ only in their present state."""
    alike: defaultdict[Hardware, list[str]] = defaultdict(list)
    for node, names in nodes.names.items():
        alike[node.hardware] += names
    groups = (
        NodeGroup(
            compress(names),
            len(names),
            kind.platform,
            kind.size.cores,
            kind.size.memory_mib,
            kind.size.gpus,
            kind.partitions,
            kind.software,
        )
        for kind, names in alike.items()
    )
    return Cluster(tuple(sorted(groups, key=lambda group: group.names)), tuple(partitions), nodes.are_registering)


def _partition(fields: dict[str, str]) -> Partition:
    def limit(key: str) -> int | None:
        return int(fields[key]) if fields.get(key, "").isdecimal() else None

    def allowed(key: str) -> tuple[str, ...]:
        names = fields.get(key, "ALL")
        return () if names == "ALL" else tuple(names.split(","))

    is_special = "YES" in (fields.get("Hidden"), fields.get("RootOnly"), fields.get("ReqResv"))
    return Partition(
        name=fields["PartitionName"],
        is_default=fields.get("Default") == "YES",
        is_offered=fields.get("State") == "UP" and not is_special,
        groups=allowed("AllowGroups"),
        max_seconds=_seconds(fields.get("MaxTime", "")),
        min_nodes=limit("MinNodes") or 0,
        max_nodes=limit("MaxNodes"),
        max_cores_per_node=limit("MaxCPUsPerNode"),
        max_memory_mib_per_node=limit("MaxMemPerNode"),
        is_up=fields.get("State") == "UP",
        default_seconds=_seconds(fields.get("DefaultTime", "")),
        accounts=allowed("AllowAccounts"),
        qos=allowed("AllowQos"),
    )


def _seconds(time: str) -> int | None:
    """Read a time such as `1-00:30:00`. Anything else, such as UNLIMITED, is no limit."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", time)):
        return None
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
