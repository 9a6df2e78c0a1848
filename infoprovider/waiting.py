"""Which platforms the jobs in this host's schedd are waiting for. Importing this loads the bindings."""

from collections import Counter
from dataclasses import replace

import classad2
import htcondor2

from infoprovider.errors import PoolError
from infoprovider.summary import MachineClass, PoolSummary

# Scheduler (7), grid (9) and local (12) universe jobs wait for no machine of the pool.
_WAITING = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
# Every job asks for disk, which no class describes.
_AMPLE_DISK = {"Disk": 2**62}


def with_waiting_jobs(summary: PoolSummary, timeout_seconds: float) -> PoolSummary:
    """One query, which the schedd answers with an ad for each group of like jobs, however many wait."""
    htcondor2.param["Q_QUERY_TIMEOUT"] = str(int(timeout_seconds) + 1)
    try:
        groups = htcondor2.Schedd().query(
            _WAITING, ["JobStatus", "JobUniverse", "Requirements"], opts=htcondor2.QueryOpt.GroupBy
        )
    except htcondor2.HTCondorException as error:
        raise PoolError(f"cannot query the schedd: {error}") from error
    machines = [(each, classad2.ClassAd(each.attributes | _AMPLE_DISK)) for each in summary.classes]
    fetched = {name.lower() for name in (*summary.class_attributes, *_AMPLE_DISK)}
    waiting: Counter[str] = Counter()
    for job in groups:
        unfetched = _machine_references(job) - fetched
        for name in {each.platform.name for each, ad in machines if _may_run(job, each, ad, bool(unfetched))}:
            waiting[name] += job["JobCount"]
    return replace(
        summary,
        jobs=replace(summary.jobs, waiting=sum(job["JobCount"] for job in groups)),
        platforms=tuple(
            replace(each, jobs=replace(each.jobs, waiting=waiting[each.name])) for each in summary.platforms
        ),
    )


def _machine_references(job: classad2.ClassAd) -> set[str]:
    references = job.externalRefs(classad2.ExprTree("Requirements"))
    return {name.lower().removeprefix("target.") for name in references if name}


def _may_run(job: classad2.ClassAd, machines: MachineClass, ad: classad2.ClassAd, asks_unfetched: bool) -> bool:
    verdict = classad2.ExprTree("MY.Requirements").eval(scope=job, target=ad)
    return verdict is True or (verdict is classad2.Value.Undefined and (asks_unfetched or bool(machines.unknown)))
