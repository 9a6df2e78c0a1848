"""Reading a job's usage from HTCondor's ads and events."""

import re
from collections.abc import Mapping
from typing import Any

from infoprovider.model.platforms import identify
from jobmanagers.batch.usage import EntryUsage, Start
from jobmanagers.manager import Machine

WALL_TIME = "GridgateWallTime"
_BENCHMARKS = ("HEPscore23", "HEPSPEC", "Si2k")
_PLATFORM_ATTRIBUTES = ("OpSys", "Arch", "OpSysAndVer", "OpSysName", "OpSysMajorVer", "OpSysVer")
# At each start the schedd copies these from the machine into the job's ad, as MachineAttrNAME0.
_MACHINE_ATTRIBUTES = (*_PLATFORM_ATTRIBUTES, "ApelScaling", "ApelSpecs")
USAGE_LINES = {  # for a submit description
    # The schedd adds a run to RemoteWallClockTime only after the run's last event has been written.
    f"MY.{WALL_TIME}": "RemoteWallClockTime + ((time() - ShadowBday) ?: 0)",
    # ApelSpecs is an ad, and an event takes only plain values.
    **{f"MY.Gridgate{name}": f"MachineAttrApelSpecs0.{name}" for name in _BENCHMARKS},
}
USAGE_ATTRIBUTES = (
    *(WALL_TIME, "RemoteWallClockTime", "CpusProvisioned", "MemoryUsage"),
    *("RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    *("JobCurrentStartDate", "RemoteHost", "LastRemoteHost", "AllRemoteHosts", "StartdIpAddr"),
    *(f"MachineAttr{name}0" for name in _MACHINE_ATTRIBUTES),
    *(f"Gridgate{name}" for name in _BENCHMARKS),
)


def with_machine_attributes(lines: Mapping[str, str]) -> dict[str, str]:
    """Have the schedd record each machine's platform and benchmarks, beside any attributes that the request names."""
    others = {key: value for key, value in lines.items() if key.lower() != "my.jobmachineattrs"}
    names = " ".join([*_MACHINE_ATTRIBUTES, others.get("job_machine_attrs", "")]).strip()
    others["job_machine_attrs"] = names
    for key in lines.keys() - others.keys():  # This form would replace the command.
        ours = " ".join(_MACHINE_ATTRIBUTES)
        others["MY.JobMachineAttrs"] = f'strcat("{ours} ", isString({lines[key]}) ? ({lines[key]}) : "")'
    return others


def usage_in_ad(ad: Mapping[str, Any]) -> EntryUsage:
    """Read a job ad, or the event that copies some of one."""
    this_run = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
    all_runs = ad.get("CumulativeRemoteUserCpu", 0) + ad.get("CumulativeRemoteSysCpu", 0)
    wall_time = max(ad.get(WALL_TIME, 0), ad.get("RemoteWallClockTime", 0))
    cores, memory = ad.get("CpusProvisioned", 0), ad.get("MemoryUsage", 0)
    return EntryUsage(wall_time, max(this_run, all_runs), cores, memory, _latest_start(ad))


def usage_at_end(event: Mapping[str, Any], wall_time: float) -> EntryUsage:
    """Read the event that ends a job. It covers only the last run, but an older gateway's log has nothing better."""
    times = re.findall(r"(\d+) (\d+):(\d+):(\d+)", event.get("TotalRemoteUsage", ""))
    cpu_time = sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in times)
    return EntryUsage(wall_time, cpu_time, memory=event.get("MemoryUsage", 0))


def _latest_start(ad: Mapping[str, Any]) -> tuple[Start, ...]:
    """Return the start that the ad shows, if any. HTCondor describes only the first machine of a parallel job."""
    slots = ad.get("AllRemoteHosts") or ad.get("RemoteHost") or ad.get("LastRemoteHost")
    if not slots or "JobCurrentStartDate" not in ad:
        return ()
    hosts = [slot.rpartition("@")[2] for slot in slots.split(",")]
    found = re.match(r"<\[?([0-9a-fA-F.:]+?)]?:\d+[?>]", ad.get("StartdIpAddr", ""))
    addresses = {hosts[0]: found[1]} if found else {}
    system = {name: ad.get(f"MachineAttr{name}0") for name in _PLATFORM_ATTRIBUTES}
    platform = identify(system)[0].name if system["OpSys"] else ""
    benchmarks = tuple((name, score) for name in _BENCHMARKS if (score := _score(ad.get(f"Gridgate{name}"))))
    scaling = _score(ad.get("MachineAttrApelScaling0"))
    machines = tuple(Machine(host, addresses.get(host, ""), platform, benchmarks, scaling) for host in hosts)
    return (Start(ad["JobCurrentStartDate"], machines),)


def _score(value: object) -> float | None:
    """Return a machine's figure if it is a number that makes sense."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e9:
        return float(value)
    return None
