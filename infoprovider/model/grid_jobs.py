"""The numbers of the gateway's own unfinished jobs, in GLUE's categories."""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import astuple


class JobCounts(msgspec.Struct, frozen=True, gc=False):
    """Unfinished jobs, each counted in exactly one category."""

    running: int = 0
    waiting: int = 0
    """Queued or held in the batch system."""
    suspended: int = 0
    staging: int = 0
    """Their files are being uploaded, fetched or delivered."""
    pre_lrms_waiting: int = 0
    """Waiting at the gateway: the batch system (GLUE's LRMS) does not have them yet."""

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __add__(self, other: "JobCounts") -> "JobCounts":
        return JobCounts(*map(int.__add__, astuple(self), astuple(other)))

    def __sub__(self, other: "JobCounts") -> "JobCounts":
        return JobCounts(*map(int.__sub__, astuple(self), astuple(other)))


@dataclass(frozen=True)
class GridJobs:
    """The gateway's jobs in each queue. A queue that is not listed has none."""

    queues: dict[str, JobCounts]
    vos: dict[str, dict[str, JobCounts]]
    """The same for each VO's jobs alone, by the VO's name in lower case."""
    held: dict[str, JobCounts] = field(default_factory=dict)
    """Those of `queues` that their owner, the admin or the batch system holds."""

    @property
    def total(self) -> JobCounts:
        return sum(self.queues.values(), JobCounts())

    def in_share(self, queue: str, vo: str | None = None) -> JobCounts:
        """Return the jobs in a queue: those of one VO, or all of them."""
        queues = self.queues if vo is None else self.vos.get(vo.lower(), {})
        return queues.get(queue, JobCounts())
