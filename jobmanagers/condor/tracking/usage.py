"""Reading a job's usage from HTCondor's ads and events."""

import re
from collections.abc import Mapping
from typing import Any

from jobmanagers.batch.usage import EntryUsage

WALL_TIME = "GridgateWallTime"
# The schedd adds a run to RemoteWallClockTime only after the run's last event has been written.
USAGE_LINES = {f"MY.{WALL_TIME}": "RemoteWallClockTime + ((time() - ShadowBday) ?: 0)"}  # for a submit description
USAGE_ATTRIBUTES = (
    *(WALL_TIME, "RemoteWallClockTime", "CpusProvisioned", "MemoryUsage"),
    *("RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
)


def usage_in_ad(ad: Mapping[str, Any]) -> EntryUsage:
    """Read a job ad, or the event that copies some of one."""
    this_run = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
    all_runs = ad.get("CumulativeRemoteUserCpu", 0) + ad.get("CumulativeRemoteSysCpu", 0)
    wall_time = max(ad.get(WALL_TIME, 0), ad.get("RemoteWallClockTime", 0))
    return EntryUsage(wall_time, max(this_run, all_runs), ad.get("CpusProvisioned", 0), ad.get("MemoryUsage", 0))


def usage_at_end(event: Mapping[str, Any], wall_time: float) -> EntryUsage:
    """Read the event that ends a job. It covers only the last run, but an older gateway's log has nothing better."""
    times = re.findall(r"(\d+) (\d+):(\d+):(\d+)", event.get("TotalRemoteUsage", ""))
    cpu_time = sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in times)
    return EntryUsage(wall_time, cpu_time, memory=event.get("MemoryUsage", 0))
