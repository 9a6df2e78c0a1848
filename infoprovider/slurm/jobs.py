"""Counts the cluster's running and waiting jobs for each platform, whoever submitted them."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache

from infoprovider.model.node_lists import expand
from infoprovider.model.summary import Jobs, PoolSummary
from infoprovider.slurm.commands import read_table, run
from infoprovider.slurm.settings import ClusterSettings

# State, reason, partitions, nodes and excluded nodes. Before Slurm 24.05 the last has a code but no name.
_COLUMNS = ("%T", "%r", "%P", "%N", "%x")
# Slurm's reason for a job that was held when it was requeued is free text.
_HELD = re.compile(r"^JobH[eo]ld| held\b")


def with_jobs(summary: PoolSummary, settings: ClusterSettings) -> PoolSummary:
    """Return the summary with the numbers of jobs and Slurm's version. Blocks, and raises `PoolError`."""
    config = dict(re.findall(r"^(\w+) *= (.*)$", run(settings, "scontrol", "show", "config"), re.MULTILINE))
    summary = replace(summary, batch_version=config.get("SLURM_VERSION"))
    rows = read_table(settings, "squeue", _COLUMNS, "--all", "--array", "--states=PENDING,CONFIGURING,RUNNING")
    if not rows and "jobs" in config.get("PrivateData", "").split(","):
        return summary  # The jobs may only be hidden from this account.
    groups = summary.cluster.nodes if summary.cluster else ()

    @cache
    def platform_of_nodes() -> dict[str, str]:
        return {name: group.platform.name for group in groups for name in expand(group.names)}

    @cache
    def platforms_for(partitions: str, excluded: str) -> set[str]:
        inside = (group for group in groups if not set(group.partitions).isdisjoint(partitions.split(",")))
        return {group.platform.name for group in inside if not expand(group.names).keys() <= expand(excluded).keys()}

    running: Counter[str | None] = Counter()
    waiting: Counter[str] = Counter()
    total_waiting = 0
    for (state, reason, partitions, nodes, excluded), count in Counter(map(tuple, rows)).items():
        if state != "PENDING":
            running[platform_of_nodes().get(next(iter(expand(nodes)), ""))] += count
        elif not _HELD.search(reason):
            total_waiting += count
            waiting.update(dict.fromkeys(platforms_for(partitions, excluded), count))
    platforms = tuple(replace(each, jobs=Jobs(running[each.name], waiting[each.name])) for each in summary.platforms)
    return replace(summary, jobs=Jobs(running.total(), total_waiting), platforms=platforms)
