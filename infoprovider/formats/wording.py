"""The phrases that the terminal table and the status page share."""

from collections.abc import Iterable
from datetime import UTC, datetime

from infoprovider.model.summary import (
    Daemon,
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
    problem = f"Degraded: {str(summary.problem).rstrip('.')}."
    if summary.batch_systems or not summary.pools:
        return problem  # Each pool has its own age.
    if summary.unreachable in ((), (Daemon.SCHEDD,)):
        return f"{problem} The figures are {age} old."
    return f"{problem} These are the last good figures, {age} old."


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


def details(platform: PlatformSummary) -> dict[str, str]:
    """Return the lines, by label, that describe a platform beyond its cores. Empty lines are left out."""
    domains = (f"{domain.name or 'others'} ({domain.machines:,})" for domain in platform.filesystem_domains)
    lines = {
        "Machines": "; ".join(map(_memory_class, platform.memory_classes)),
        "States": f"machines {_states(platform.machines_by_state)}; slots {_states(platform.slots_by_state)}",
        "Largest job": _sizes(platform.largest_jobs),
        "Largest now": _sizes(platform.largest_jobs_now),
        "GPUs": usage(platform.gpus) if platform.gpus.total else "",
        "Jobs": jobs(platform.jobs),
        "File systems": ", ".join(domains),
        "Software": ", ".join(map(_package, platform.software)),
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


def usage(counts: Usage) -> str:
    return f"{counts.busy:,} busy, {counts.free:,} free, {counts.unavailable:,} unavailable"


def _memory_class(group: MemoryClass) -> str:
    return f"{group.machines:,} with {size(Size(group.cores, group.memory_mib, group.gpus))}"


def _package(package: Software) -> str:
    name = f"{package.name} {package.version}" if package.version else package.name
    return f"{name} ({package.machines:,})"


def _states(counts: dict[SlotState, int]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)


def _sizes(sizes: Iterable[Size]) -> str:
    return "; or ".join(map(size, sizes)) or "none"


def _duration(seconds: int) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(seconds // length, unit)
    return count(seconds, "second")
