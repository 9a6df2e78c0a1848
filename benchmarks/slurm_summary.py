"""The pool monitor beside sinfo, on a real slurmctld with 10,000 nodes. Only one of them has a slurmd."""

import time

from twisted.internet.task import react
from twisted.internet.threads import deferToThread

from benchmarks.figures import Figure
from infoprovider.model.site import Queue, Site
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from infoprovider.slurm.source import slurm_source
from tests.lab.slurm import NODES, Slurm

KINDS, EACH = 10, 1000
BY_NODE = "NodeList:|,Partition:|,StateComplete:|,CPUsState:|,Memory:|,AllocMem:|,Features:|,Gres:|,GresUsed:"
SINFO = {"sinfo": ("sinfo",), "sinfo --Node": ("sinfo", "--all", "--Node", f"--Format={BY_NODE}")}


def lines():
    """Ten kinds of node, in partitions that overlap. Every address is this machine's."""
    for kind in range(KINDS):
        names, port = f"k{kind}n[0001-{EACH}]", 40_000 + kind * EACH
        address = f"NodeAddr={','.join(['127.0.0.1'] * EACH)} Port=[{port}-{port + EACH - 1}]"
        yield f"NodeName={names} CPUs={16 * (kind + 1)} RealMemory={64_000 * (kind + 1)} Features=el9,k{kind} {address}"
        if kind % 3 == 0:
            yield f"PartitionName=part{kind} Nodes={names}"


async def measure(reactor, slurm, runs):
    site = Site("ce.example", queues=(Queue("slurm", manager="slurm"),))
    monitor = PoolMonitor(reactor, InfoSettings(refresh_seconds=3600), [slurm_source(slurm.cluster_settings)], site)
    monitor.startService()
    await monitor.ready()
    (reader,) = monitor._readers.values()
    work = {"ours": reader.refresh} | {name: lambda c=c: deferToThread(slurm.run, *c) for name, c in SINFO.items()}
    seconds = {name: [] for name in work}
    for _ in range(3 * runs):
        for name, step in work.items():
            start = time.perf_counter()
            await step()
            seconds[name].append(time.perf_counter() - start)
    assert (monitor.problem, monitor.summary.machines, monitor.summary.jobs.waiting) == (None, KINDS * EACH + 1, 0)
    await monitor.stopService()
    return [
        Figure("10,000 Slurm nodes: a refresh (s)", seconds["ours"], each, seconds[each], goal=1 / 2) for each in SINFO
    ]


def figures(runs, wanted):
    measured = []

    async def run(reactor):
        with Slurm([NODES["a1"]], settings={"SlurmdTimeout": 0}, lines=list(lines())) as slurm:
            slurm.run("scontrol", "update", "NodeName=k[0-9]n[0100-0149]", "State=DRAIN", "Reason=repairs")
            measured.extend(await measure(reactor, slurm, runs))

    try:
        react(run)
    except SystemExit as ending:
        if ending.code:
            raise
    return measured
