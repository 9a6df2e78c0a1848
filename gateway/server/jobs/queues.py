"""Chooses the queue for a request, and applies that queue's defaults and limits."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from gateway.config import Config
from gateway.model.request import JobRequest
from gateway.server.jobs.policy import with_policy
from gateway.server.jobs.runtimes import with_requested_runtimes
from gateway.settings.queues import QueueSettings
from infoprovider.formats import wording
from infoprovider.support.values import replace
from jobmanagers.arrays import PLATFORM
from jobmanagers.backend import Backend
from jobmanagers.backends import BACKENDS
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, did_you_mean

_MAX_SECONDS = 10 * 365 * 86400


@dataclass(frozen=True)
class Routed:
    """A request with its queue's defaults applied, and where it goes."""

    queue: str
    manager: str
    request: JobRequest


def route(
    request: JobRequest, manager: str | None, config: Config, backends: Mapping[str, Backend], vo: str | None = None
) -> Routed:
    """Choose the request's queue, and apply the site's policy, defaults and limits. Raises `JobError` to refuse it.

    `manager` is the job manager that the caller addressed, if their protocol names one.
    """
    queues = config.queues
    name = _queue_name(request.queue, manager, queues)
    manager = str(queues[name].manager)
    job = _absorb(with_requested_runtimes(request.description, config.runtimes), manager, backends)
    if job.array and PLATFORM in job.array.variables and backends[manager].runs_on_head_node:
        raise JobError(Cause.UNSUPPORTED, "tasks on the head node cannot choose their platforms", "queue")
    if head_node_job := backends[manager].as_head_node_job(job):
        name = manager = _head_node_manager(backends)
        job = _absorb(head_node_job, manager, backends)
    job = _with_defaults(with_policy(job, name, vo, config), queues[name])
    _check_limits(job, name, queues[name], backends[manager].max_count)
    return Routed(name, manager, replace(request, description=job))


def queue_of_share(name: str | None, vos: Iterable[str], queues: Collection[str]) -> str | None:
    """Return QUEUE for the name of a VO's share, QUEUE_vo, which ARC's broker sends. Return any other name as it is."""
    if name and name not in queues:
        for vo in vos:
            if (queue := name.removesuffix(f"_{vo.lower()}")) in queues:
                return queue
    return name


def _absorb(job: JobDescription, manager: str, backends: Mapping[str, Backend]) -> JobDescription:
    """Apply the back end's `absorb`. If the head node refuses the job, add advice to use the pool."""
    try:
        return backends[manager].absorb(job)
    except JobError as error:
        if not backends[manager].runs_on_head_node:
            raise
        pools = [name for name, backend in backends.items() if not backend.runs_on_head_node]
        remedy = f"; send the job to jobmanager-{pools[0]}" if pools else ", and this site has no pool"
        raise JobError.of(replace(error.fault, message=error.fault.message + remedy)) from None


def _head_node_manager(backends: Mapping[str, Backend]) -> str:
    for name, backend in backends.items():
        if backend.runs_on_head_node:
            return name
    raise JobError(Cause.UNSUPPORTED, "such a job runs on the head node, where this site runs no jobs", "condor_submit")


def _queue_name(asked: str | None, service: str | None, queues: Mapping[str, QueueSettings]) -> str:
    offered = [name for name, queue in queues.items() if service in (None, queue.manager)]
    if not offered:
        raise JobError(Cause.UNAVAILABLE, f"this site has no {service} job manager")
    if asked in offered:
        return asked
    if asked in BACKENDS and BACKENDS[asked].runs_on_head_node and asked not in queues:
        raise JobError(Cause.BAD_VALUE, f"this site runs no jobs on its head node, so it has no queue {asked}", "queue")
    if asked and asked in queues:
        raise JobError(Cause.BAD_VALUE, f"the queue {asked} is served by jobmanager-{queues[asked].manager}", "queue")
    # Requests written for GRAM5 name queues that it ignored. With no choice of queue, that changes nothing.
    if not asked or offered == [service]:
        return offered[0]
    message = f"there is no queue {asked!r} here, only {', '.join(offered)}{did_you_mean(asked, offered)}"
    raise JobError(Cause.BAD_VALUE, message, "queue")


def _capped(seconds: int | None, limit: int | None) -> int | None:
    """Return a requested time, cut to what a scheduler can count if the queue has no limit.

    Users write a row of nines to mean "no limit".
    """
    return seconds if limit or not seconds else min(seconds, _MAX_SECONDS)


def _with_defaults(job: JobDescription, queue: QueueSettings) -> JobDescription:
    asked, placement = job.resources, job.placement
    default_wall_time = queue.default_wall_seconds or queue.max_wall_seconds
    resources = replace(
        asked,
        # In the pool a limit on memory is also what is set aside, so there the queue's limit is no default.
        min_memory=asked.min_memory or (None if asked.max_memory else queue.default_memory_mib),
        max_memory=asked.max_memory or (queue.max_memory_mib if queue.runs_on_head_node else None),
        default_memory_limit=queue.max_memory_mib,
        wall_time=_capped(asked.wall_time, queue.max_wall_seconds) or default_wall_time,
        cpu_time=_capped(asked.cpu_time, queue.max_cpu_seconds) or queue.max_cpu_seconds,
    )
    if not (placement.platforms or placement.opsys or placement.arch):
        placement = replace(placement, default_platforms=queue.default_platform)
    return replace(job, resources=resources, placement=placement)


def _check_limits(job: JobDescription, name: str, queue: QueueSettings, max_count: int) -> None:
    resources = job.resources
    for attribute, asked, limit, amount, of_what in (
        ("count", job.count, queue.max_count or max_count, str, "copies"),
        ("max_wall_time", resources.wall_time, queue.max_wall_seconds, _time_text, "of wall time"),
        ("max_cpu_time", resources.cpu_time, queue.max_cpu_seconds, _time_text, "of CPU time"),
        ("xcount", resources.cores, queue.max_cores, str, "cores"),
        ("min_memory", resources.min_memory, queue.max_memory_mib, str, "MiB"),
        ("max_memory", resources.max_memory, queue.max_memory_mib, str, "MiB"),
    ):
        if asked and limit and asked > limit:
            message = f"the job asks for {amount(asked)} {of_what}; the queue {name} allows {amount(limit)}"
            raise JobError(Cause.BAD_VALUE, message, attribute)
    if resources.whole_machine and (queue.max_cores or queue.max_memory_mib):
        raise JobError(Cause.BAD_VALUE, f"the queue {name} limits a job's size, so it gives no whole machines", "queue")


def _time_text(seconds: int) -> str:
    """Write a time in seconds, as sites set limits, and also in minutes, as RSL asks, and in whole hours."""
    minutes, hours = seconds // 60, seconds // 3600
    also = [wording.count(minutes, "minute")] if minutes else []
    also += [wording.count(hours, "hour")] if hours > 1 and seconds % 3600 == 0 else []
    return f"{seconds} s ({', or '.join(also)})" if also else f"{seconds} s"
