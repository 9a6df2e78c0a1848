"""What a running gateway publishes when it takes no jobs, or cannot reach HTCondor."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from infoprovider.formats.catalog import FORMATS
from tests.lab import GRIDGATE, MACHINES, Gateway, Pool, succeeded, wait_until
from tests.lab.needs import IS_ROOT
from tests.lab.pool import ACCEPT_SITES
from tests.lab.rest import Rest

DOCS = Path(__file__).parents[2] / "docs"
ARC_INFO = "/arex/rest/1.1/info"
DRAINING = {
    "/info/summary.txt": "Draining: ",
    "/": "Draining: ",
    "/info/summary.json": '"serving_state": "draining"',
    "/info/cluster.ads": 'GlueCEStateStatus = "Draining"',
    "/info/glue2.xml": "ServingState>draining",
    "/info/glue2.ldif": "ServingState: draining",
    ARC_INFO: "ServingState>draining",
    "/health": '"status":"closed"',
}
NO_SCHEDD = {
    "/info/summary.txt": "Degraded: the schedd",
    "/": "Degraded: the schedd",
    "/info/summary.json": '"health": "degraded"',
    "/info/cluster.ads": 'GlueCEStateStatus = "Queueing"',
    "/info/glue2.xml": "HealthState>warning",
    "/info/glue2.ldif": "HealthState: warning",
    ARC_INFO: "HealthState>warning",
    "/health": '"unreachable":["schedd"]',
}


@pytest.fixture(scope="module")
def small_pool():
    with Pool([MACHINES["linux-a"]], daemons=["COLLECTOR", "SCHEDD"], settings=ACCEPT_SITES) as pool:
        yield pool


@pytest.fixture(scope="module")
def site(credentials, small_pool):
    """No refresh or renewal comes in a test's time, so whatever changes does so without one."""
    info = {"refresh_seconds": 3600, "advertise_seconds": 3600, "timeout_seconds": 4}
    with Gateway(credentials, small_pool, {"info": info | {"central_collectors": [small_pool.collector]}}) as site:
        wait_until(lambda: advertised(small_pool) == "Production ok", "the site's ad")
        yield site


def advertised(pool):
    return pool.run("condor_status", "-subsystem", "GridCluster", "-af", "GlueCEStateStatus", "GridgateHealth").strip()


def pages(site, user):
    paths = [*(each.path for each in FORMATS.values()), ARC_INFO, "/health"]
    with Rest(site, user) as rest:
        return {path: rest.get(path, Accept="application/xml").body.decode() for path in paths}


def showing(signs, site, user):
    return {path for path, text in pages(site, user).items() if signs[path] in text}


def routes(site, user):
    return user.run(GRIDGATE, "routes", "--ce", site.url)


def test_every_format_says_draining_until_the_site_is_opened(site, small_pool, alice):
    succeeded(site.gridgate("admin", "drain"))
    try:
        assert showing(DRAINING, site, alice) == DRAINING.keys()
        assert not re.search("ServingState(>|: )production", "".join(pages(site, alice).values()))
        assert "Draining: " in site.gridgate("info").stdout
        assert "the site is draining" in routes(site, alice).stderr
        wait_until(lambda: advertised(small_pool) == "Draining ok", "the ad to change", timeout=15)
        assert "draining" in alice.run(GRIDGATE, "sites", "--collector", small_pool.collector).stdout
    finally:
        succeeded(site.gridgate("admin", "drain", "--undo"))
    assert not showing(DRAINING, site, alice)
    assert "JOB_ROUTER_ROUTE_" in routes(site, alice).stdout
    wait_until(lambda: advertised(small_pool) == "Production ok", "the ad to change back", timeout=15)


def test_every_format_says_degraded_while_the_schedd_hangs_though_there_is_no_job(site, small_pool, alice):
    with small_pool.hung("schedd"):
        wait_until(lambda: advertised(small_pool) == "Queueing degraded", "the ad to change", timeout=20)
        assert showing(NO_SCHEDD, site, alice) == NO_SCHEDD.keys()
    wait_until(lambda: not showing(NO_SCHEDD, site, alice), "the schedd to be heard again", timeout=20)


def test_the_manuals_bdii_script_works_with_a_bare_path_as_another_user(site, credentials, tmp_path):
    (prefix,) = re.findall(r"python3 -m venv (\S+)", (DOCS / "admin.md").read_text())[:1]
    (script,) = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (DOCS / "pool-summary.md").read_text(), re.DOTALL)
    provider = site.folder / "provider"
    provider.write_text(script.replace(prefix, sys.prefix).replace("https://ce.example.org:8443", site.url))
    provider.chmod(0o755)
    environment = {"PATH": "/usr/bin:/bin", "HOME": "/root", "X509_CERT_DIR": str(credentials.ca_dir)}
    account = {"user": "nobody", "group": "nogroup", "extra_groups": []} if IS_ROOT else {}
    done = subprocess.run([provider], env=environment, cwd="/", capture_output=True, text=True, **account)
    assert (done.returncode, done.stderr) == (0, "")
    assert "GLUE2ComputingShareFreeSlots: 8" in done.stdout


def test_a_site_in_trouble_says_so_and_names_no_address_or_path(start, credentials, alice):
    pool = start(Pool([], daemons=["COLLECTOR"]))
    full_disk = {"min_free_mib": shutil.disk_usage(pool.folder).total}
    site = start(Gateway(credentials, pool, {"limits": full_disk, "info": {"refresh_seconds": 0.2}}))
    wait_until(lambda: "ServingState>closed" in pages(site, alice)["/info/glue2.xml"], "a summary", timeout=15)
    pool.stop()
    wait_until(lambda: json.loads(pages(site, alice)["/health"])["unreachable"] == ["collector", "schedd"])
    published = pages(site, alice)
    assert "Closed: " in published["/"]
    site.restart()
    wait_until(lambda: "collector" in pages(site, alice)["/health"])
    everything = "".join([*published.values(), *pages(site, alice).values()])
    assert pool.collector not in everything
    assert str(site.state_dir) not in everything
