"""Which platforms the jobs in this host's schedd are waiting for. Importing this loads the bindings."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import classad2
import htcondor2

from infoprovider.condor.expressions import Condition, machine_attributes
from infoprovider.condor.failover import find_schedd
from infoprovider.errors import PoolError
from infoprovider.model.summary import MachineClass, PoolSummary, Value

# Scheduler (7), grid (9) and local (12) universe jobs wait for no machine of the pool.
_WAITING = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
# Every job asks for disk, which no class describes.
_AMPLE_DISK = {"Disk": 2**62}
# HTCondor 25 puts this before that request. No class has the version, so it would leave every job's match in doubt.
_OR_A_NEW_STARTD = re.compile(r'versionGE\(split\(TARGET\.CondorVersion\)\[1\],"[0-9.]+"\) \|\| (?=\(TARGET\.Disk >=)')


@dataclass(frozen=True)
class _Class:
    platform_name: str
    ad: classad2.ClassAd
    known: dict[str, Value | None]
    """By name in lower case. None is an attribute that the machines lack."""

    @classmethod
    def of(cls, machines: MachineClass, fetched: Iterable[str]) -> Self:
        attributes = machines.attributes | _AMPLE_DISK
        lacking = dict.fromkeys(name.lower() for name in fetched if name not in machines.unknown)
        known = lacking | {name.lower(): value for name, value in attributes.items()}
        return cls(machines.platform.name, classad2.ClassAd(attributes), known)


def with_waiting_jobs(summary: PoolSummary, timeout_seconds: float) -> PoolSummary:
    """One query, which the schedd answers with an ad for each group of like jobs, however many wait."""
    attributes = ["JobStatus", "JobUniverse", "Requirements"]
    groups = _query(_WAITING, attributes, timeout_seconds, opts=htcondor2.QueryOpt.GroupBy)
    classes = [_Class.of(each, summary.class_attributes) for each in summary.classes]
    waiting: Counter[str] = Counter()
    for job in groups:
        for name in _platforms_for(job, classes):
            waiting[name] += job["JobCount"]
    return replace(
        summary,
        jobs=replace(summary.jobs, waiting=sum(job["JobCount"] for job in groups)),
        platforms=tuple(
            replace(each, jobs=replace(each.jobs, waiting=waiting[each.name])) for each in summary.platforms
        ),
    )


def ping_schedd(timeout_seconds: float) -> None:
    """Raise PoolError unless the schedd answers a query, which ends at its first job."""
    _query("true", ["ClusterId"], timeout_seconds, limit=1)


def _query(constraint: str, attributes: list[str], timeout_seconds: float, **options: Any) -> list[classad2.ClassAd]:
    htcondor2.param["Q_QUERY_TIMEOUT"] = str(int(timeout_seconds) + 1)
    try:
        return list(find_schedd(timeout_seconds).query(constraint, attributes, **options))
    except htcondor2.HTCondorException as error:
        raise PoolError(f"cannot query the schedd: {error}") from error


def _platforms_for(job: classad2.ClassAd, classes: Iterable[_Class]) -> set[str]:
    """Those with a class that suits the job, or that may, if the job asks about something that is not known."""
    # Requests for memory often use this, which a job lacks until it has run. It is not one of the machine's.
    if "MemoryUsage" not in job:
        job["MemoryUsage"] = None
    with suppress(KeyError, ValueError):
        job["Requirements"] = classad2.ExprTree(_OR_A_NEW_STARTD.sub("", repr(job.lookup("Requirements"))))
    requirements = classad2.ExprTree("Requirements")
    try:
        asked = machine_attributes(job, requirements).keys()
    except ValueError:  # They refer to themselves.
        return set()
    condition = _condition(job)

    def may_suit(machines: _Class) -> bool:
        if condition is None or asked <= machines.known.keys():
            return requirements.eval(scope=job, target=machines.ad) is True
        return not condition.rules_out({name: machines.known[name] for name in asked & machines.known.keys()})

    return {each.platform_name for each in classes if may_suit(each)}


def _condition(job: classad2.ClassAd) -> Condition | None:
    """What the job asks of a machine. None if it has no such expression, or one whose text is not UTF-8."""
    with suppress(KeyError, ValueError):
        if isinstance(left := job.flatten(job.lookup("Requirements")), classad2.ExprTree):
            return Condition(left)
    return None
