"""The monitor, with no batch system or with one that is not HTCondor."""

import socket
import subprocess
import sys
from pathlib import Path

from twisted.internet.task import deferLater

from infoprovider.model.source import SlotSource
from infoprovider.model.summary import Health, Jobs, Usage
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import SITE


async def first_summary(monitor):
    monitor.startService()
    try:
        return await monitor.ready()
    finally:
        await monitor.stopService()


def test_without_a_batch_system_the_summary_is_the_head_node_alone(reactor, run):
    summary = run(first_summary(PoolMonitor(reactor, InfoSettings(), [], SITE)))
    assert (summary.health, summary.platforms, summary.head_node.hostname) == (Health.NO_POOL, (), socket.gethostname())


def test_the_summary_of_a_site_with_no_pool_never_grows_old(reactor, run):
    monitor = PoolMonitor(reactor, InfoSettings(refresh_seconds=0.01), [], SITE)

    async def dates():
        monitor.startService()
        first = monitor.public_summary().taken_at
        await deferLater(reactor, 0.05)
        await monitor.stopService()
        return first, monitor.public_summary().taken_at

    first, later = run(dates())
    assert later > first


def test_another_batch_system_needs_only_a_worker_that_reads_it_into_slots(reactor, run):
    source = SlotSource("one_node_worker", {"PYTHONPATH": str(Path(__file__).parent)})
    summary = run(first_summary(PoolMonitor(reactor, InfoSettings(), [source], SITE)))
    (platform,) = summary.platforms
    assert (summary.cores, summary.jobs) == (Usage(total=8, busy=3, free=5, unavailable=0), Jobs(1, waiting=2))
    assert (platform.recipe, platform.reached_by_default) == ("(platform=debian12-x86_64)", True)


def test_the_monitor_loads_nothing_of_the_reader_for_htcondor():
    program = "import sys, infoprovider.monitor; sys.exit('infoprovider.condor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_gateways_process_never_loads_the_bindings():
    program = "import sys, gateway.server.rest.pool; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "infoprovider.monitor" in modules
    assert not {"htcondor2", "classad2"} & set(modules)
