"""The `[slurm]` table of gridgate.toml."""

from typing import Annotated

from msgspec import Meta, field

from infoprovider.settings import Seconds
from infoprovider.slurm.settings import ClusterSettings

SlurmName = Annotated[str, Meta(pattern=r"^[\w.@+-]+\Z")]


class SlurmSettings(ClusterSettings, frozen=True):
    projects: dict[SlurmName, tuple[str, ...]] = field(default_factory=dict)
    """For each of Slurm's accounts, the Unix accounts and identities that may name it as their project."""
    poll_seconds: Seconds = 1
    """The longest pause between two listings of the queue, unless the listing itself is slow."""
    reconcile_seconds: Seconds = 60
    """How often a running agent lists its own jobs, in case it has missed something."""
    held_seconds: Seconds = 600
    """How long a job that Slurm cannot start waits for the admin before it fails."""
