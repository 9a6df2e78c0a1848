"""What the monitor asks of its child processes."""

import msgspec

from infoprovider.aggregate.counting import Setup
from infoprovider.model.summary import PoolSummary, Value


class Survey(msgspec.Struct, frozen=True, tag=True):
    """Read the pool from its collector. The reply is a PoolSummary."""

    setup: Setup


class CountWaiting(msgspec.Struct, frozen=True, tag=True):
    """Add the schedd's waiting jobs to a summary. The reply is a PoolSummary."""

    summary: PoolSummary
    timeout_seconds: float


class PingSchedd(msgspec.Struct, frozen=True, tag=True):
    """See that the schedd answers. The reply is null."""

    timeout_seconds: float


class Advertise(msgspec.Struct, frozen=True, tag=True):
    """Send ads to a central collector, and take back those with the names in `withdraw`. The reply is null."""

    collector: str
    ads: list[dict[str, Value]]
    withdraw: list[str]
