"""GLUE 2.0 shares: the limits of a queue, and the jobs in it. Attributes are in the XML schema's order."""

from collections.abc import Sequence

from infoprovider.formats.glue2_entity import BOOLEANS, Attributes, Entity, EntityType, id_part
from infoprovider.model.grid_jobs import GridJobs, JobCounts
from infoprovider.model.site import Queue
from infoprovider.model.summary import PlatformSummary, PoolSummary, ServingState, Size, Usage

_MAX_VO_SHARE_NAME = 80  # With a longer one, slapd may refuse the DN of the share's policy.


def pool_serving_state(summary: PoolSummary) -> str:
    """Return the state of the pool's queues.

    While the schedd or Slurm's controller does not answer, it is `queueing`: jobs are accepted, but none starts.
    """
    if summary.serving_state is ServingState.PRODUCTION and not summary.starts_jobs:
        return "queueing"
    return summary.serving_state.value


def platform_share(
    summary: PoolSummary, service: Entity, links: list[Entity], platform: PlatformSummary, queue: Queue
) -> Entity:
    """Return the share of one platform in one queue. Only a share can have free slots, so each platform needs one."""
    jobs = platform.jobs
    figures = {
        **_limits(summary, queue, [platform.largest_job(queue)], pool_serving_state(summary)),
        "TotalJobs": jobs.total,
        "RunningJobs": jobs.running,
        "WaitingJobs": jobs.waiting,
        **slots(platform.cores_in(queue)),
    }
    other_info = {
        "GridgatePlatform": platform.name,
        "RSL": platform.recipe,
        "ReachedByDefault": BOOLEANS[platform.in_queue(queue).default_machines > 0],
        "FreeGPUs": platform.gpus.free,
    }
    return service.child(EntityType.SHARE, platform.name, queue.name, links=links, own=figures, other_info=other_info)


def queue_share(
    service: Entity, queue: Queue, limits: Attributes, jobs: GridJobs | None, links: Sequence[Entity] = ()
) -> Entity:
    """Return the share of a whole queue, with the gateway's jobs in it."""
    counts = _job_counts(jobs.in_share(queue.name)) if jobs else {}
    return service.child(EntityType.SHARE, queue.name, links=links, own={**limits, **counts})


def vo_share(
    service: Entity, queue: Queue, vo: str, limits: Attributes, jobs: GridJobs | None, links: Sequence[Entity] = ()
) -> Entity:
    """Return the share of one VO in a queue. As in ARC, its name is QUEUE_vo, and DIRAC looks for that in its ID."""
    name = f"{queue.name}_{vo.lower()}"
    share_id = service.child_id(EntityType.SHARE, "vo", id_part(vo.lower()), id_part(name, _MAX_VO_SHARE_NAME))
    counts = _job_counts(jobs.in_share(queue.name, vo)) if jobs else {}
    return Entity(EntityType.SHARE, share_id, name, service, links, own={**limits, **counts}, vos=[vo])


def pool_limits(summary: PoolSummary, queue: Queue) -> Attributes:
    """Return what a job in the queue can get from the whole pool."""
    largest = [platform.largest_job(queue) for platform in summary.platforms]
    return _limits(summary, queue, largest, pool_serving_state(summary))


def head_node_limits(summary: PoolSummary, queue: Queue) -> Attributes:
    """Return what a job in the queue can get from the head node."""
    whole = Size(summary.head_node.cores, summary.head_node.memory_mib, 0)
    return _limits(summary, queue, [whole.limited_by(queue)], summary.serving_state.value)


def slots(cores: Usage) -> Attributes:
    return {"FreeSlots": cores.free, "UsedSlots": cores.busy}


def virtual_memory(summary: PoolSummary, memory_mib: int | None) -> int | None:
    """Return this main memory with a machine's swap space, or None if either is unknown."""
    return None if memory_mib is None or summary.swap_mib is None else memory_mib + summary.swap_mib


def _limits(summary: PoolSummary, queue: Queue, largest: Sequence[Size], serving_state: str) -> Attributes:
    memory = max((size.memory_mib for size in largest), default=None)
    guaranteed = queue.default_memory_mib if (queue.default_memory_mib or 0) <= (memory or 0) else None
    # A job that asks for no time gets the queue's default, or else its limit.
    return {
        "MappingQueue": queue.name or None,
        "MaxWallTime": queue.max_wall_seconds,
        "DefaultWallTime": queue.default_wall_seconds or queue.max_wall_seconds,
        "MaxCPUTime": queue.max_cpu_seconds,
        "DefaultCPUTime": queue.max_cpu_seconds,
        "MaxSlotsPerJob": max((size.cores for size in largest), default=None),
        "MaxMainMemory": memory,
        "GuaranteedMainMemory": guaranteed,
        "MaxVirtualMemory": virtual_memory(summary, memory),
        "GuaranteedVirtualMemory": guaranteed,
        "ServingState": serving_state,
    }


def _job_counts(counts: JobCounts) -> Attributes:
    return {
        "TotalJobs": counts.total,
        "RunningJobs": counts.running,
        "WaitingJobs": counts.waiting,
        "SuspendedJobs": counts.suspended,
        "StagingJobs": counts.staging,
        "PreLRMSWaitingJobs": counts.pre_lrms_waiting,
    }
