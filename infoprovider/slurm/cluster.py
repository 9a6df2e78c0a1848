"""Reads a cluster's nodes and partitions."""

from infoprovider.model.cluster import Cluster
from infoprovider.slurm.settings import ClusterSettings


def read_cluster(settings: ClusterSettings) -> Cluster:
    """Blocks, and raises `PoolError`."""
    raise NotImplementedError
