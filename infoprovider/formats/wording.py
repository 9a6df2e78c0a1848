"""The phrases that the terminal table and the status page share."""

from collections.abc import Iterable
from datetime import UTC, datetime

from infoprovider.model.grid_jobs import GridJobs, JobCounts
from infoprovider.model.site import Queue
from infoprovider.model.summary import (
    SYSTEM_KINDS,
    Health,
    Jobs,
    MemoryClass,
    PlatformSummary,
    PoolSummary,
    ServingState,
    Size,
    SlotState,
    Software,
    Usage,
)

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def count(number: int, noun: str) -> str:
    """Return a number with its noun: `1 core`, `1,024 cores`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def memory(mib: int) -> str:
    """Return an amount in MiB or GiB. It is rounded down, so a job of the size shown does fit."""
    return f"{mib} MiB" if mib < 1024 else f"{mib * 10 // 1024 / 10:,g} GiB"


def size(job: Size) -> str:
    text = f"{count(job.cores, 'core')}, {memory(job.memory_mib)}"
    return f"{text}, {count(job.gpus, 'GPU')}" if job.gpus else text


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def serving(summary: PoolSummary) -> str:
    """Return a warning if the site takes no new jobs, or else an empty string."""
    if summary.serving_state is ServingState.PRODUCTION:
        return ""
    return f"{summary.serving_state.capitalize()}: the site takes no new jobs for now."


def freshness(summary: PoolSummary, now: float) -> str:
    """Say how old the figures are, and what is wrong if the site is degraded."""
    if summary.health is Health.NO_POOL and not summary.problem:
        if not summary.site.fork_enabled:
            return "There is no batch system."
        return "There is no batch system: this gateway runs fork jobs only."
    age = _duration(int(summary.age(now)))
    if summary.health is Health.OK:
        return f"The figures are {age} old."
    if summary.batch_systems or not summary.pools:
        return problem(summary)  # Each pool has its own age.
    if is_stale(summary):
        return f"{problem(summary)} These are the last good figures, {age} old."
    return f"{problem(summary)} The figures are {age} old."


def problem(summary: PoolSummary) -> str:
    """Say what is wrong if the site is degraded, or else return an empty string."""
    return f"Degraded: {summary.problem.rstrip('.')}." if summary.problem else ""


def is_stale(pool: PoolSummary) -> bool:
    return pool.kind.lists_machines in pool.unreachable


def default_destination(summary: PoolSummary) -> str:
    """Say where a job goes that names no platform and no queue."""
    if not summary.pools:
        if not summary.site.fork_enabled:
            return "There is no batch system."
        return "There is no batch system: every job runs on the head node."
    places = []
    for each in summary.pools[0].platforms:
        if each.reached_by_default:
            part = "" if each.default_machines == each.machines else f" ({reach(each)} machines)"
            places.append(f"{each.platform.title} {each.arch}{part}")
    queue = f"the queue {summary.site.default_queue.name}" if summary.site.queues else "the pool"
    if not places:
        return f"A job that names no platform goes to {queue}, which has no machine for such a job now."
    return f"A job that names no platform goes to {queue}, and runs on {' or '.join(places)}."


def runs_on(queue: Queue) -> str:
    return f"in {SYSTEM_KINDS[queue.manager].title}" if queue.manager in SYSTEM_KINDS else "on the head node"


def limits(queue: Queue) -> str:
    """Describe a queue's limits and defaults for one job, and whether it is restricted."""
    maxima = [
        queue.max_wall_seconds and f"{period(queue.max_wall_seconds)} of wall time",
        queue.max_cpu_seconds and f"{period(queue.max_cpu_seconds)} of CPU time",
        queue.max_cores and count(queue.max_cores, "core"),
        queue.max_memory_mib and memory(queue.max_memory_mib),
        queue.max_count and f"a count of {queue.max_count:,}",
    ]
    defaults = [
        queue.default_wall_seconds and f"{period(queue.default_wall_seconds)} of wall time",
        queue.default_memory_mib and memory(queue.default_memory_mib),
        " or ".join(queue.default_platform),
    ]
    text = f"At most {_listed(maxima)}." if any(maxima) else "The queue sets no limits."
    if any(defaults):
        text += f" By default {_listed(defaults)}."
    if queue.is_restricted:
        text += " Only for users whom the site has chosen."
    return text


def _listed(parts: Iterable[object]) -> str:
    return ", ".join(str(part) for part in parts if part)


def period(seconds: float) -> str:
    """Return a length of time exactly, in the largest unit that divides it."""
    for unit, length in _UNITS:
        if seconds % length == 0:
            return count(int(seconds // length), unit)
    return count(int(seconds), "second")


def queue_jobs(grid_jobs: GridJobs, queue: str) -> dict[str, int]:
    """Return the numbers of the gateway's jobs in a queue, by label. A suspended job counts as held."""
    held = grid_jobs.held.get(queue, JobCounts())
    others = grid_jobs.in_share(queue) - held
    return {
        "Running": others.running,
        "Waiting": others.waiting + others.pre_lrms_waiting,
        "Held": held.total + others.suspended,
        "Staging": others.staging,
    }


def pool_title(pool: PoolSummary) -> str:
    """Name one of a site's several batch systems, with the queues that reach it."""
    names = [queue.name for queue in pool.site.queues]
    return f"{pool.kind.title}: {'queue' if len(names) == 1 else 'queues'} {', '.join(names)}"


def reach(platform: PlatformSummary) -> str:
    """Say whether a request with no overrides goes to the platform: `yes`, `no`, or to how many of its machines."""
    return _how_many(platform.default_machines, platform.machines)


def _how_many(reached: int, machines: int) -> str:
    if reached == machines:
        return "yes"
    return f"{reached:,} of {machines:,}" if reached else "no"


def head_node_difference(summary: PoolSummary) -> str:
    """Compare the head node's platform with the pool's, for users who build in a fork job and run on the pool."""
    head = summary.head_node.platform
    if not summary.platforms:
        return "It is not counted as part of any pool."
    alike = sum(figures.cores.total for figures in summary.platforms if figures.platform == head)
    if alike == summary.cores.total:
        return "Every core in the pool has the same platform."
    share = f"Only {alike:,} of the pool's {summary.cores.total:,} cores have" if alike else "No core in the pool has"
    return f"{share} the same platform: a program built here may not run on the others."


def omissions(summary: PoolSummary) -> str:
    """Say what the figures leave out, or return an empty string."""
    unreadable = "unreadable ad" if summary.manager == "condor" else "unreadable node"
    left_out = {"absent machine": summary.absent_machines, unreadable: summary.unreadable_ads}
    parts = [count(number, noun) for noun, number in left_out.items() if number]
    if summary.shut_out_machines:
        parts.append(f"{count(summary.shut_out_machines, 'machine')} that the site's requirements shut out")
    return f"Not counted: {' and '.join(parts)}." if parts else ""


def runtimes(summary: PoolSummary) -> str:
    """Name the runtime environments that every machine has, or return an empty string."""
    names = ", ".join(summary.site.runtimes)
    return f"Runtime environments on every machine: {names}" if names else ""


def jobs(counts: Jobs) -> str:
    running = f"{counts.running:,} running"
    return running if counts.waiting is None else f"{running}, {counts.waiting:,} waiting"


def details(pool: PoolSummary, platform: PlatformSummary) -> dict[str, str]:
    """Return the lines, by label, that describe a platform beyond its cores. Empty lines are left out."""
    lines = {
        "Machines": "; ".join(map(_memory_class, platform.memory_classes)),
        "States": f"machines {_states(platform.machines_by_state)}; slots {_states(platform.slots_by_state)}",
        "Largest job": _sizes(platform.largest_jobs),
        "Largest now": _sizes(platform.largest_jobs_now),
        "GPUs": usage(platform.gpus) if platform.gpus.total else "",
        "Jobs": jobs(platform.jobs),
        "Shared files": _shared_files(pool, platform),
        "Software": software(platform),
    }
    # The lines above are for the default queue, which is the first.
    queues = list(platform.queues.items())
    for name, queue in queues[1:]:
        if queue.has_machines and queue != queues[0][1]:
            reached = _how_many(queue.default_machines, platform.machines)
            lines[f"Queue {name}"] = f"largest job {_sizes(queue.largest_jobs)}. Reached by default: {reached}"
            if queue.cores and queue.cores != platform.cores:
                lines[f"Queue {name}"] += f". Cores: {usage(queue.cores)}"
    return {label: text for label, text in lines.items() if text}


def software(platform: PlatformSummary) -> str:
    return ", ".join(map(_package, platform.software))


def _shared_files(pool: PoolSummary, platform: PlatformSummary) -> str:
    """Say how many machines see the head node's files. No domain is named, because that is often a node's name."""
    if not platform.filesystem_domains:
        return ""
    own = pool.head_node.filesystem_domain.lower()
    sharing = sum(domain.machines for domain in platform.filesystem_domains if domain.name == own)
    return f"{sharing:,} of {count(platform.machines, 'machine')} in the gateway's file system"


def usage(counts: Usage) -> str:
    return f"{counts.busy:,} busy, {counts.free:,} free, {counts.unavailable:,} unavailable"


def _memory_class(group: MemoryClass) -> str:
    return f"{group.machines:,} with {size(Size(group.cores, group.memory_mib, group.gpus))}"


def _package(package: Software) -> str:
    name = f"{package.name} {package.version}" if package.version else package.name
    return f"{name} ({count(package.machines, 'machine')})"


def _states(counts: dict[SlotState, int]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)


def _sizes(sizes: Iterable[Size]) -> str:
    return "; or ".join(map(size, sizes)) or "none"


def _duration(seconds: int) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return count(seconds // length, unit)
    return count(seconds, "second")
