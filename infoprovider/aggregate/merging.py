"""Join the summaries of a site's batch systems into one."""

from collections.abc import Sequence
from dataclasses import replace

from infoprovider.aggregate.counting import added_software, largest_first, tally
from infoprovider.model.site import Site
from infoprovider.model.summary import Health, Jobs, PlatformSummary, PoolSummary, QueueReach, Usage

_NO_REACH = QueueReach(0, (), Usage(0, 0, 0, 0))


def merged(pools: Sequence[PoolSummary], site: Site) -> PoolSummary:
    """Return the summary of the whole site. The first pool has the default queue, and any classes of machine."""
    first = pools[0]
    if len(pools) == 1:
        return first
    queues = {queue.name: queue for pool in pools for queue in pool.site.queues}
    names = {platform.name for pool in pools for platform in pool.platforms}
    platforms = (_platform(name, pools, site) for name in names)
    problem = "; ".join(pool.problem for pool in pools if pool.problem)
    return replace(
        first,
        site=replace(site, queues=tuple(queues.get(queue.name, queue) for queue in site.queues)),
        health=Health.DEGRADED if problem else Health.OK,
        problem=problem or None,
        unreachable=tuple(daemon for pool in pools for daemon in pool.unreachable),
        taken_at=max(pool.taken_at for pool in pools),
        machines=sum(pool.machines for pool in pools),
        cores=Usage.sum(pool.cores for pool in pools),
        gpus=Usage.sum(pool.gpus for pool in pools),
        jobs=_jobs([pool.jobs for pool in pools]),
        platforms=largest_first(platforms),
        absent_machines=sum(pool.absent_machines for pool in pools),
        unreadable_ads=sum(pool.unreadable_ads for pool in pools),
        cluster=next((pool.cluster for pool in pools if pool.cluster), None),
        batch_systems=tuple(pools),
    )


def _platform(name: str, pools: Sequence[PoolSummary], site: Site) -> PlatformSummary:
    """Add up one platform's figures. Those that describe the default queue stay the first pool's."""
    parts = [platform for pool in pools for platform in pool.platforms if platform.name == name]
    queues = dict.fromkeys((queue.name for queue in site.queues), _NO_REACH)
    for part in parts:
        queues |= {queue: replace(reach, cores=reach.cores or part.cores) for queue, reach in part.queues.items()}
    default = queues[site.default_queue.name]
    return replace(
        parts[0],
        machines=sum(part.machines for part in parts),
        cores=Usage.sum(part.cores for part in parts),
        gpus=Usage.sum(part.gpus for part in parts),
        machines_by_state=dict(tally(count for part in parts for count in part.machines_by_state.items())),
        slots_by_state=dict(tally(count for part in parts for count in part.slots_by_state.items())),
        memory_classes=tuple(group for part in parts for group in part.memory_classes),
        largest_jobs=default.largest_jobs,
        largest_jobs_now=parts[0].largest_jobs_now if default.has_machines else (),
        software=added_software(package for part in parts for package in part.software),
        jobs=_jobs([part.jobs for part in parts]),
        default_machines=default.default_machines,
        reached_by_default=default.default_machines > 0,
        queues=queues,
    )


def _jobs(parts: Sequence[Jobs]) -> Jobs:
    waiting = [part.waiting for part in parts if part.waiting is not None]
    return Jobs(sum(part.running for part in parts), sum(waiting) if len(waiting) == len(parts) else None)
