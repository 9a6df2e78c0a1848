"""The time, cores and memory that one entry of HTCondor's queue has used, over all its runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jobmanagers.manager import Outcome

WALL_TIME = "GridgateWallTime"
# The schedd adds a run to RemoteWallClockTime only after the run's last event has been written.
WALL_TIME_EXPRESSION = "RemoteWallClockTime + ((time() - ShadowBday) ?: 0)"
USAGE_ATTRIBUTES = (
    *(WALL_TIME, "RemoteWallClockTime", "CpusProvisioned", "MemoryUsage"),
    *("RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
)


@dataclass(frozen=True)
class EntryUsage:
    wall_time: float = 0
    cpu_time: float = 0
    cores: int = 0
    memory: int = 0  # MiB at the peak

    def with_ad(self, ad: Mapping[str, Any]) -> "EntryUsage":
        """Take the figures of a job ad, or of the event that copies one. None of them ever falls."""
        this_run = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
        all_runs = ad.get("CumulativeRemoteUserCpu", 0) + ad.get("CumulativeRemoteSysCpu", 0)
        return EntryUsage(
            wall_time=max(self.wall_time, ad.get(WALL_TIME, 0), ad.get("RemoteWallClockTime", 0)),
            cpu_time=max(self.cpu_time, this_run, all_runs),
            cores=max(self.cores, ad.get("CpusProvisioned", 0)),
            memory=max(self.memory, ad.get("MemoryUsage", 0)),
        )

    def with_last_run(self, event: Any, seconds: int) -> "EntryUsage":
        """Take the figures of the event that ends a job, for a log that has no copies of them from the job's ad."""
        times = re.findall(r"(\d+) (\d+):(\d+):(\d+)", event.get("TotalRemoteUsage", ""))
        cpu_time = sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in times)
        last_run = {"RemoteUserCpu": cpu_time, "MemoryUsage": event.get("MemoryUsage", 0)}
        return replace(self.with_ad(last_run), wall_time=self.wall_time or seconds)


def with_usage(outcome: Outcome, entries: list[EntryUsage], nodes: int, cores_asked: int) -> Outcome:
    """Add up a job's entries. A parallel job is one entry with several `nodes`. A job that never ran has no usage."""
    ran = [each for each in entries if each != EntryUsage() or outcome.exit_code is not None]
    if not ran:
        return outcome
    cores = [nodes * (each.cores or cores_asked) for each in ran]
    return replace(
        outcome,
        wall_time=max(each.wall_time for each in ran),
        cpu_time=sum(each.cpu_time for each in ran),
        memory=max(each.memory for each in ran),
        cores=sum(cores),
        core_time=sum(each.wall_time * count for each, count in zip(ran, cores, strict=True)),
    )
