"""The phrases that the terminal table and the status page share."""

from collections.abc import Iterable
from datetime import UTC, datetime

from infoprovider.model.summary import (
    Daemon,
    Health,
    Jobs,
    PlatformSummary,
    PoolSummary,
    ServingState,
    Size,
    SlotState,
    Usage,
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def memory(mib: int) -> str:
    """Rounded down, so that a job of the size shown does fit."""
    return f"{mib} MiB" if mib < 1024 else f"{mib * 10 // 1024 / 10:,g} GiB"


def size(each: Size) -> str:
    return ", ".join(
        [count(each.cores, "core"), memory(each.memory_mib), *([count(each.gpus, "GPU")] * (each.gpus > 0))]
    )


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def serving(summary: PoolSummary) -> str:
    """A warning if the site takes no new jobs."""
    if summary.serving_state is ServingState.PRODUCTION:
        return ""
    return f"{summary.serving_state.capitalize()}: the site takes no new jobs for now."


def freshness(summary: PoolSummary, now: float) -> str:
    if summary.health is Health.NO_POOL:
        if not summary.site.fork_enabled:
            return "There is no HTCondor pool."
        return "There is no HTCondor pool: this gateway runs fork jobs only."
    age = _duration(int(summary.age(now)))
    if summary.health is Health.OK:
        return f"The figures are {age} old."
    problem = f"Degraded: {str(summary.problem).rstrip('.')}."
    if summary.unreachable == (Daemon.SCHEDD,):
        return f"{problem} The figures are {age} old."
    return f"{problem} These are the last good figures, {age} old."


def reach(platform: PlatformSummary) -> str:
    """Whether a request with no overrides goes there."""
    return _how_many(platform.default_machines, platform.machines)


def _how_many(reached: int, machines: int) -> str:
    if reached == machines:
        return "yes"
    return f"{reached:,} of {machines:,}" if reached else "no"


def head_node_difference(summary: PoolSummary) -> str:
    """The warning for those who build with a fork job and run on the pool."""
    head = summary.head_node.platform
    if not summary.platforms:
        return "It is not counted as part of any pool."
    alike = sum(each.cores.total for each in summary.platforms if each.platform == head)
    if alike == summary.cores.total:
        return "Every core in the pool has the same platform."
    share = f"Only {alike:,} of the pool's {summary.cores.total:,} cores have" if alike else "No core in the pool has"
    return f"{share} the same platform: a program built here may not run on the others."


def omissions(summary: PoolSummary) -> str:
    left_out = {"absent machine": summary.absent_machines, "unreadable ad": summary.unreadable_ads}
    parts = [count(number, noun) for noun, number in left_out.items() if number]
    if summary.shut_out_machines:
        parts.append(f"{count(summary.shut_out_machines, 'machine')} that the site's requirements shut out")
    return f"Not counted: {' and '.join(parts)}." if parts else ""


def jobs(each: Jobs) -> str:
    return f"{each.running:,} running" + ("" if each.waiting is None else f", {each.waiting:,} waiting")


def details(platform: PlatformSummary) -> dict[str, str]:
    """What there is to say of a platform beyond its cores, by label."""
    classes = (
        f"{each.machines:,} with {size(Size(each.cores, each.memory_mib, each.gpus))}"
        for each in platform.memory_classes
    )
    domains = (f"{each.name or 'others'} ({each.machines:,})" for each in platform.filesystem_domains)
    software = (" ".join(filter(None, (each.name, each.version, f"({each.machines:,})"))) for each in platform.software)
    lines = {
        "Machines": "; ".join(classes),
        "States": f"machines {_states(platform.machines_by_state)}; slots {_states(platform.slots_by_state)}",
        "Largest job": _sizes(platform.largest_jobs),
        "Largest now": _sizes(platform.largest_jobs_now),
        "GPUs": usage(platform.gpus) if platform.gpus.total else "",
        "Jobs": jobs(platform.jobs),
        "File systems": ", ".join(domains),
        "Software": ", ".join(software),
    }
    # The lines above are for the default queue, which is the first.
    queues = list(platform.queues.items())
    for name, queue in queues[1:]:
        if queue != queues[0][1]:
            reached = _how_many(queue.default_machines, platform.machines)
            lines[f"Queue {name}"] = f"largest job {_sizes(queue.largest_jobs)}. Reached by default: {reached}"
    return {label: text for label, text in lines.items() if text}


def usage(each: Usage) -> str:
    return f"{each.busy:,} busy, {each.free:,} free, {each.unavailable:,} unavailable"


def _states(counts: dict[SlotState, int]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)


def _sizes(sizes: Iterable[Size]) -> str:
    return "; or ".join(map(size, sizes)) or "none"


def _duration(seconds: int) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(seconds // length, unit)
    return count(seconds, "second")
