"""Pools with several collectors, of which the first fails."""

import json
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from infoprovider.model.summary import Health
from tests.infoprovider.ads import static
from tests.lab import GRIDGATE, Pool, free_port, wait_until
from tests.peers.collectors import Collector


def address(server):
    return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def silent():
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def broken(silent):
    """Three collectors: one is silent, one refuses connections, and one drops them as a dead host does."""
    with ExitStack() as stack:
        full = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(full.getsockname()))
        yield f"{address(silent)}, 127.0.0.1:{free_port()} {address(full)}"


def config_with(pool, collectors, more=""):
    path = pool.folder / "client_config"
    path.write_text(f"{pool.config.read_text()}\nCOLLECTOR_HOST = {collectors}\nHAD_USE_PRIMARY = true\n{more}\n")
    return path


def connections(server):
    server.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            server.accept()[0].close()
            count += 1
    return count


def test_every_refresh_succeeds_and_a_silent_collector_is_not_tried_again(collector, monitored, silent, broken):
    collector.advertise([static()])

    async def test(monitor, until):
        seen = []
        monitor.subscribe(seen.append)
        await until(lambda: len(seen) >= 4 or monitor.problem)
        assert (monitor.problem, {(each.health, each.machines) for each in seen}) == (None, {(Health.OK, 1)})

    monitored(config_with(collector, f"{broken}, {collector.collector}"), test, timeout_seconds=8)
    assert connections(silent) <= 2, "once for the machines, and once for the schedd"


def test_another_collector_is_asked_when_the_first_is_empty_or_hangs(start, collector, monitored):
    first = start(Collector())
    collector.advertise([static("a")])

    async def test(monitor, until):
        await until(lambda: monitor.summary and monitor.summary.machines == 1)
        first.advertise([static("a"), static("b")])
        with collector.hung("collector"):
            await until(lambda: monitor.summary.machines == 2 or monitor.problem)
            assert monitor.problem is None

    monitored(config_with(collector, f"{first.collector}, {collector.collector}"), test, timeout_seconds=6)


def test_a_schedd_with_no_address_file_is_found_at_the_collector_that_answers(start, monitored, silent):
    pool = start(Pool([], daemons=["COLLECTOR", "SCHEDD"]))
    wait_until(lambda: pool.ads("condor_status", "-schedd"))
    elsewhere = "SCHEDD_ADDRESS_FILE = /nonexistent\nSCHEDD_DAEMON_AD_FILE = /nonexistent"
    config = config_with(pool, f"{address(silent)}, {pool.collector}", elsewhere)
    assert monitored(config, lambda monitor, _: monitor.ready()).jobs.waiting == 0


def test_commands_fail_over_and_name_every_collector_when_none_answers(collector, silent):
    collector.advertise([static()])
    environment = collector.environment | {"_CONDOR_HAD_USE_PRIMARY": "true"}

    def gridgate(*words):
        return subprocess.run([GRIDGATE, *words], env=environment, capture_output=True, text=True, timeout=18)

    both = f"{address(silent)},{collector.collector}"
    assert json.loads(gridgate("info", "--pool", both, "--format", "json").stdout)["machines"] == 1
    assert json.loads(gridgate("sites", "--collector", both, "--json").stdout) == []
    down = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    assert f"the collector at {down[0]} or {down[1]}" in gridgate("info", "--pool", ",".join(down)).stderr
