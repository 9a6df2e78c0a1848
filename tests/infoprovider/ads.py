"""Slot ads as machines write them, and the summary of any list of them."""

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.dumps import read_recording
from infoprovider.condor.slot_ads import read_slots
from infoprovider.model.platforms import HeadNode, Platform
from infoprovider.model.site import Site, TargetOverrides
from infoprovider.settings import InfoSettings

NOW = 1_800_000_000
SITE = Site("ce.example")
HEAD = HeadNode("ce.example", "LINUX", "X86_64", "site.example", Platform("linux", "almalinux9", "x86_64"), 4, 8192)
MATLAB = {"matlab": "MATLAB_VERSION"}
HOSTILE = 'a"b\'c\\"d <script>alert(1)</script> [red]$(x) \x1b[2J\nobjectClass: top,é\\'

LINUX = {"OpSys": "LINUX", "OpSysAndVer": "AlmaLinux9", "Arch": "X86_64"}
WINDOWS = {"OpSys": "WINDOWS", "OpSysMajorVer": 1000, "Arch": "X86_64"}
MAC = {"OpSys": "macOS", "OpSysMajorVer": 14, "Arch": "arm64"}


def static(host="a", number=1, cores=1, memory=2048, system=LINUX, **more):
    return {
        "MyType": "Machine",
        "Name": f"slot{number}@{host}",
        "Machine": host.rpartition("@")[2],
        "State": "Unclaimed",
        "Activity": "Idle",
        "Start": True,
        "Cpus": cores,
        "Memory": memory,
        "FileSystemDomain": "site.example",
        **system,
        **more,
    }


def claimed(*arguments, **more):
    return static(*arguments, **{"State": "Claimed", "Activity": "Busy"} | more)


def partitioned(host="a", cores=8, memory=16384, jobs=(), system=LINUX, **more):
    """A partitionable slot and a dynamic one for each job's (cores, memory)."""
    totals = {"TotalCpus": float(cores), "TotalMemory": memory}
    size = {"PartitionableSlot": True, "TotalSlotCpus": cores, "TotalSlotMemory": memory}
    left = cores - sum(job[0] for job in jobs), memory - sum(job[1] for job in jobs)
    return [
        static(host, 1, *left, system, **totals | size | more),
        *(
            claimed(host, f"1_{n}", *job, system, DynamicSlot=True, TotalSlotCpus=job[0], **totals)
            for n, job in enumerate(jobs, start=1)
        ),
    ]


def summary_of(ads, site=SITE, overrides=None, **settings):
    setup = Setup(site, InfoSettings(**settings), overrides or TargetOverrides())
    return summarise(read_slots(ads, setup.settings), HEAD, setup, NOW)


def recorded_summary(site=SITE, **settings):
    setup = Setup(site, InfoSettings(software=MATLAB, **settings))
    return summarise(*read_recording(setup.settings), setup, NOW)


def hostile_summary():
    odd = {"OpSys": HOSTILE, "Arch": HOSTILE, "FileSystemDomain": HOSTILE, "MATLAB_VERSION": HOSTILE}
    return summary_of([static("good"), static("odd", **odd)], software=MATLAB)


def cores(summary):
    return summary.cores.busy, summary.cores.free, summary.cores.unavailable
