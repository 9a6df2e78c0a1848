"""Two gateways with different pools advertise to a third collector, and jobs find the one that can run them."""

import json
from contextlib import ExitStack

import pytest

from tests.lab import GRIDGATE, MACHINES, CentralCollector, Gateway, Pool, succeeded, wait_until

WHERE = ["sh", "-c", 'grep "^Machine " "$_CONDOR_MACHINE_AD"']


@pytest.fixture(scope="module")
def grid(credentials):
    with ExitStack() as stack:
        central = stack.enter_context(CentralCollector())

        def site(name, runtime, *machines):
            pool = stack.enter_context(Pool([MACHINES[each] for each in machines]))
            info = {"site_name": name, "central_collectors": [central.collector], "advertise_seconds": 1}
            return stack.enter_context(Gateway(credentials, pool, {"info": info, "runtimes": {runtime: {}}}))

        sites = {
            "north": site("north", "APPS/FOO-1.2", "win10", "linux-a"),
            "south": site("south", "ENV/GLITE", "linux-arm", "linux-big"),
        }
        wait_until(lambda: len(central.ads("condor_status", "-subsystem", "GridCluster")) == 4, "the sites' ads")
        yield central.collector, sites


@pytest.fixture
def gridgate(alice, grid, tmp_path):
    environment = alice.environment | {"GRIDGATE_COLLECTOR": grid[0], "GRIDGATE_CE": ""}
    return lambda *words: alice.run(GRIDGATE, *words, env=environment, cwd=tmp_path)


def test_sites_lists_each_platform_with_its_cores(gridgate):
    done = succeeded(gridgate("sites", "--json"))
    assert [(each["site"], each["platform"], each["cores"]) for each in json.loads(done.stdout)] == [
        ("north", "debian12-x86_64", 8),
        ("north", "windows10-x86_64", 2),
        ("south", "almalinux9-x86_64", 4),
        ("south", "ubuntu24-arm64", 2),
    ]
    assert not done.stderr


def test_a_windows_job_and_an_arm_job_each_find_the_only_site_that_can_run_them(gridgate, grid):
    windows = succeeded(gridgate("submit", "--platform", "windows", *WHERE)).stdout.strip()
    assert windows.endswith(f"@localhost:{grid[1]['north'].https_port}")
    assert succeeded(gridgate("run", "--platform", "arm64", *WHERE)).stdout == 'Machine = "linux-arm.example"\n'
    assert succeeded(gridgate("output", "--follow", windows)).stdout == 'Machine = "win10.example"\n'
    assert "no site has the platform macos" in gridgate("run", "--platform", "macos", "date").stderr


def test_a_job_finds_the_only_site_with_its_runtime_environment(gridgate, grid):
    offered = {each["site"]: each["software"] for each in json.loads(gridgate("sites", "--json").stdout)}
    assert offered == {"north": "APPS/FOO-1.2,ENV/PROXY", "south": "ENV/GLITE,ENV/PROXY"}
    assert succeeded(gridgate("run", "--software", "ENV/GLITE", *WHERE)).stdout == 'Machine = "linux-big.example"\n'
    assert succeeded(gridgate("run", "--software", "APPS/FOO>=1.1", *WHERE)).stdout == 'Machine = "linux-a.example"\n'
    assert "no site has APPS/FOO>1.2" in gridgate("run", "--software", "APPS/FOO>1.2", "date").stderr


def test_a_site_that_refuses_is_passed_over(gridgate, grid):
    north, south = grid[1].values()
    assert gridgate("submit", "true").stdout.endswith(f":{north.https_port}\n")
    succeeded(north.gridgate("admin", "drain"))
    assert gridgate("submit", "true").stdout.endswith(f":{south.https_port}\n")
    assert "north: the site is draining" in gridgate("submit", "--platform", "windows", "true").stderr
    succeeded(north.gridgate("admin", "drain", "--undo"))
    wait_until(lambda: "draining" not in gridgate("sites").stdout, "the site's ads to change")
