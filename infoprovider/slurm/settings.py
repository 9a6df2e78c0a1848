"""The keys of the `[slurm]` table that say how to reach the cluster, and what its nodes' features mean."""

import platform
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from infoprovider.model.platforms import normal_arch
from infoprovider.settings import RuntimeName, Seconds


class Feature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the nodes with one feature have."""

    release: Annotated[str, Meta(pattern=r"^[a-z]+[0-9]+\Z")] | None = None
    """The Linux distribution and its major version, such as `debian12`."""
    arch: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]+\Z")] | None = None
    """For nodes that have not told Slurm their architecture, because they have never been started."""
    software: dict[RuntimeName, Annotated[str, Meta(pattern=r"^[\w.+-]+\Z")] | bool] = {}
    """Each package's version, or true."""


class ClusterSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    config: Path | None = None
    """The cluster's slurm.conf. None means that the site has no cluster."""
    bin_dir: Path | None = None
    """The folder with sbatch and Slurm's other commands. Default: where PATH has sbatch."""
    default_arch: tuple[str, ...] = ()
    """The architectures for a job that names no platform. Default: the head node's."""
    features: dict[str, Feature] = {}
    timeout_seconds: Seconds = 60

    @property
    def default_arches(self) -> list[str]:
        """`default_arch`, or the head node's architecture, in the spelling of a `Platform`."""
        return [normal_arch(arch) for arch in self.default_arch or [platform.machine()]]
