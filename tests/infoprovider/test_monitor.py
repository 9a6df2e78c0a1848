"""The monitor, with no batch system or with one that is not HTCondor."""

import socket
import subprocess
import sys

from infoprovider.model.summary import Health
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
    summary = run(first_summary(PoolMonitor(reactor, InfoSettings(), None, SITE)))
    assert (summary.health, summary.platforms, summary.head_node.hostname) == (Health.NO_POOL, (), socket.gethostname())


def test_the_gateways_process_never_loads_the_bindings():
    program = "import sys, gateway.server.rest.pool; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "infoprovider.monitor" in modules
    assert not {"htcondor2", "classad2"} & set(modules)
