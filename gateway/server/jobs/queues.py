"""Which queue takes a request, and that queue's defaults and limits applied to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gateway.config import ManagerName, QueueSettings
from gateway.model.request import JobRequest
from infoprovider.formats import wording
from jobmanagers.condor.options.commands import Universe, absorb, commands, universe
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError, did_you_mean

MAX_COUNT = {"fork": 128, "condor": 10_000}  # unless the queue says otherwise
_FOR_EVER = 10 * 365 * 86400  # seconds
# These submit commands say how files travel, and a fork job's files are already where it runs.
_MOOT = {"transfer_executable", "should_transfer_files", "when_to_transfer_output", "notification"}


@dataclass(frozen=True)
class Routed:
    queue: str
    manager: ManagerName
    request: JobRequest


def route(request: JobRequest, service: ManagerName | None, queues: Mapping[str, QueueSettings]) -> Routed:
    """`service` is the job manager that the caller addressed, if their protocol names one."""
    name = _queue_name(request.queue, service, queues)
    job = request.description
    if queues[name].manager == "condor":
        job = absorb(job)
        if universe(job) in (Universe.LOCAL, Universe.SCHEDULER):
            if "fork" not in queues:
                raise JobError(
                    Cause.UNSUPPORTED,
                    f"the {universe(job)} universe runs on the head node, where this site runs no jobs",
                    "condor_submit",
                )
            name, job = "fork", _on_head_node(job)
    queue = queues[name]
    assert queue.manager
    job = _within_limits(_with_defaults(job, queue), name, queue)
    if queue.manager == "fork":
        _refuse_what_needs_a_pool(job, has_pool="condor" in queues)
    return Routed(name, queue.manager, replace(request, description=job))


def _queue_name(asked: str | None, service: ManagerName | None, queues: Mapping[str, QueueSettings]) -> str:
    offered = [name for name, queue in queues.items() if service in (None, queue.manager)]
    if not offered:
        raise JobError(Cause.UNAVAILABLE, f"this site has no {service} job manager")
    if asked in offered:
        return asked
    if asked == "fork" and asked not in queues:
        raise JobError(Cause.BAD_VALUE, "this site runs no jobs on its head node, so it has no queue fork", "queue")
    if asked and asked in queues:
        raise JobError(Cause.BAD_VALUE, f"the queue {asked} is served by jobmanager-{queues[asked].manager}", "queue")
    # Requests written for GRAM5 name queues that it ignored. With no choice of queue, that changes nothing.
    if not asked or offered == [service]:
        return offered[0]
    message = f"there is no queue {asked!r} here, only {', '.join(offered)}{did_you_mean(asked, offered)}"
    raise JobError(Cause.BAD_VALUE, message, "queue")


def _on_head_node(job: JobDescription) -> JobDescription:
    """These two universes run on the head node, so they are fork jobs, with fork's limits."""
    others = tuple(pair for pair in commands(job).items() if pair[0] != "universe")
    return replace(job, placement=replace(job.placement, condor_submit=others))


def _refuse_what_needs_a_pool(job: JobDescription, *, has_pool: bool) -> None:
    asked = {
        "job_type": job.job_type in (JobType.MPI, JobType.CONDOR),
        "xcount": job.resources.cores > 1 and job.job_type is not JobType.SINGLE,
        "gpus": job.resources.gpus,
        "whole_machine": job.resources.whole_machine,
        "platform": job.placement.platforms,
        "software": job.placement.software,
        "condor_os": job.placement.opsys,
        "condor_arch": job.placement.arch,
        "condor_submit": commands(job).keys() - _MOOT,
    }
    for attribute in filter(asked.get, asked):
        wish = f"job_type {job.job_type}" if attribute == "job_type" else attribute
        remedy = "; send the job to jobmanager-condor" if has_pool else ", and this site has no pool"
        raise JobError(Cause.UNSUPPORTED, f"{wish} cannot be honoured on the head node{remedy}", attribute)


def _if_meant(seconds: int | None, most: int | None) -> int | None:
    """A row of nines means "no limit". Where the queue has none either, it is cut to what HTCondor can count."""
    return seconds if most or not seconds else min(seconds, _FOR_EVER)


def _with_defaults(job: JobDescription, queue: QueueSettings) -> JobDescription:
    asked, placement = job.resources, job.placement
    resources = replace(
        asked,
        # In the pool a limit on memory is also what is set aside, so there the queue's limit is no default.
        min_memory=asked.min_memory or (None if asked.max_memory else queue.default_memory_mib),
        max_memory=asked.max_memory or (queue.max_memory_mib if queue.manager == "fork" else None),
        default_memory_limit=queue.max_memory_mib,
        wall_time=_if_meant(asked.wall_time, queue.max_wall_seconds)
        or queue.default_wall_seconds
        or queue.max_wall_seconds,
        cpu_time=_if_meant(asked.cpu_time, queue.max_cpu_seconds) or queue.max_cpu_seconds,
    )
    if not (placement.platforms or placement.opsys or placement.arch):
        placement = replace(placement, default_platforms=queue.default_platform)
    return replace(job, resources=resources, placement=placement)


def _within_limits(job: JobDescription, name: str, queue: QueueSettings) -> JobDescription:
    resources = job.resources
    for attribute, asked, most, amount, of_what in (
        ("count", job.count, queue.max_count or MAX_COUNT[str(queue.manager)], str, "copies"),
        ("max_wall_time", resources.wall_time, queue.max_wall_seconds, _time, "of wall time"),
        ("max_cpu_time", resources.cpu_time, queue.max_cpu_seconds, _time, "of CPU time"),
        ("xcount", resources.cores, queue.max_cores, str, "cores"),
        ("min_memory", resources.min_memory, queue.max_memory_mib, str, "MiB"),
        ("max_memory", resources.max_memory, queue.max_memory_mib, str, "MiB"),
    ):
        if asked and most and asked > most:
            message = f"the job asks for {amount(asked)} {of_what}; the queue {name} allows {amount(most)}"
            raise JobError(Cause.BAD_VALUE, message, attribute)
    if resources.whole_machine and (queue.max_cores or queue.max_memory_mib):
        raise JobError(Cause.BAD_VALUE, f"the queue {name} limits a job's size, so it gives no whole machines", "queue")
    return job


def _time(seconds: int) -> str:
    """A site sets its limits in seconds, RSL asks in minutes, and people think of long jobs in hours."""
    minutes, hours = seconds // 60, seconds // 3600
    also = [wording.count(minutes, "minute")] if minutes else []
    also += [wording.count(hours, "hour")] if hours > 1 and seconds % 3600 == 0 else []
    return f"{seconds} s ({', or '.join(also)})" if also else f"{seconds} s"
