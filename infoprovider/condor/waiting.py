"""Count the jobs in this host's schedds that wait for each platform. Importing this loads the bindings."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import classad2
import htcondor2

from infoprovider.condor.expressions import Condition, machine_attributes
from infoprovider.condor.failover import find_schedd, schedd_location
from infoprovider.errors import PoolError
from infoprovider.model.summary import MachineClass, PoolSummary, Value

# Scheduler (7), grid (9) and local (12) universe jobs wait for no machine of the pool.
_WAITING = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
# Every job asks for disk, which no class describes.
_AMPLE_DISK = {"Disk": 2**62}
# HTCondor 25 puts this before the test for disk. No class has CondorVersion, so it would make every match uncertain.
_OR_A_NEW_STARTD = re.compile(r'versionGE\(split\(TARGET\.CondorVersion\)\[1\],"[0-9.]+"\) \|\| (?=\(TARGET\.Disk >=)')


@dataclass(frozen=True)
class _MatchTarget:
    """A class of machine, prepared for matching against jobs."""

    platform_name: str
    ad: classad2.ClassAd
    known: dict[str, Value | None]
    """By name in lower case. None means that the machines do not have the attribute."""

    @classmethod
    def of(cls, machines: MachineClass, fetched: Iterable[str]) -> Self:
        attributes = machines.attributes | _AMPLE_DISK
        lacking = dict.fromkeys(name.lower() for name in fetched if name not in machines.unknown)
        known = lacking | {name.lower(): value for name, value in attributes.items()}
        return cls(machines.platform.name, classad2.ClassAd(attributes), known)


def with_waiting_jobs(
    summary: PoolSummary, timeout_seconds: float, address_files: Iterable[str] = ("",)
) -> PoolSummary:
    """Return the summary with the waiting jobs of the schedds that answer, and their version.

    Each takes one query however many jobs wait, because it returns one ad for each group of similar jobs. Raises
    PoolError if none answers.
    """
    attributes = ["JobStatus", "JobUniverse", "Requirements"]
    groups, version = [], ""
    for path in address_files:
        with suppress(PoolError):
            groups += _query(path, _WAITING, attributes, timeout_seconds, opts=htcondor2.QueryOpt.GroupBy)
            version = schedd_location(timeout_seconds, path)["CondorVersion"].split()[1]  # $CondorVersion: 25.7.2 ...
    if not version:
        raise PoolError("no schedd answers")
    classes = [_MatchTarget.of(machines, summary.class_attributes) for machines in summary.classes]
    waiting: Counter[str] = Counter()
    for job in groups:
        for name in _platforms_for(job, classes):
            waiting[name] += job["JobCount"]
    platforms = tuple(
        replace(platform, jobs=replace(platform.jobs, waiting=waiting[platform.name])) for platform in summary.platforms
    )
    total = sum(job["JobCount"] for job in groups)
    return replace(summary, jobs=replace(summary.jobs, waiting=total), platforms=platforms, batch_version=version)


def ping_schedd(timeout_seconds: float, address_file: str) -> None:
    """Raise PoolError unless the schedd answers a query. The query asks for only one job, so it is cheap."""
    _query(address_file, "true", ["ClusterId"], timeout_seconds, limit=1)


def _query(
    address_file: str, constraint: str, attributes: list[str], timeout_seconds: float, **options: object
) -> list[classad2.ClassAd]:
    htcondor2.param["Q_QUERY_TIMEOUT"] = str(int(timeout_seconds) + 1)
    try:
        return list(find_schedd(timeout_seconds, address_file).query(constraint, attributes, **options))
    except htcondor2.HTCondorException as error:
        raise PoolError(f"cannot query the schedd: {error}") from error


def _platforms_for(job: classad2.ClassAd, classes: Iterable[_MatchTarget]) -> set[str]:
    """Return the platforms that could run the job, including those where that depends on an unknown attribute."""
    # Memory requests often use MemoryUsage, which a job lacks until it has run. Do not look for it in the machine.
    if "MemoryUsage" not in job:
        job["MemoryUsage"] = None
    with suppress(KeyError, ValueError):
        job["Requirements"] = classad2.ExprTree(_OR_A_NEW_STARTD.sub("", repr(job.lookup("Requirements"))))
    requirements = classad2.ExprTree("Requirements")
    try:
        asked = machine_attributes(job, requirements).keys()
    except ValueError:  # The requirements refer to themselves.
        return set()
    condition = _condition(job)

    def may_suit(machines: _MatchTarget) -> bool:
        if condition is None or asked <= machines.known.keys():
            return requirements.eval(scope=job, target=machines.ad) is True
        return not condition.rules_out({name: machines.known[name] for name in asked & machines.known.keys()})

    return {machines.platform_name for machines in classes if may_suit(machines)}


def _condition(job: classad2.ClassAd) -> Condition | None:
    """Return what the job requires of a machine, or None if it has no such expression or its text is not UTF-8."""
    with suppress(KeyError, ValueError):
        remainder = job.flatten(job.lookup("Requirements"))
        if isinstance(remainder, classad2.ExprTree):
            return Condition(remainder)
    return None
