"""The requests that the monitor sends to a worker process. The worker of each batch system answers all of them."""

import msgspec

from infoprovider.aggregate.counting import Setup
from infoprovider.model.summary import PoolSummary, Value


class Survey(msgspec.Struct, frozen=True, tag=True):
    """Read the batch system's slots and summarise them. The reply is a PoolSummary."""

    setup: Setup


class CountWaiting(msgspec.Struct, frozen=True, tag=True):
    """Add the numbers of waiting jobs to a summary. The reply is a PoolSummary."""

    summary: PoolSummary
    timeout_seconds: float
    address_files: tuple[str, ...] = ("",)  # of the schedds to ask


class PingSchedd(msgspec.Struct, frozen=True, tag=True):
    """Check that the daemon which holds the job queue (HTCondor's schedd, or slurmctld) answers. The reply is null."""

    timeout_seconds: float
    address_file: str = ""


class Advertise(msgspec.Struct, frozen=True, tag=True):
    """Send ads to a central collector, and remove the ads named in `withdraw`. The reply is null."""

    collector: str
    ads: list[dict[str, Value]]
    withdraw: list[str]
