"""DIRAC's own code finds the site's queues in a BDII."""

import json
import subprocess

import pytest

from tests.infoprovider.formats.test_formats import SUMMARIES, text
from tests.lab import need, succeeded
from tests.lab.folders import CACHE
from tests.peers.slapd import Slapd

FRAMEWORKS = CACHE / "frameworks"
# DIRAC 9.1 asks for the attribute "" where it means all of them, and this slapd then returns none.
DISCOVER = """
import json, sys
from DIRAC.Core.Utilities import Glue2, Grid
Glue2.ldapsearchBDII = lambda **query: Grid.ldapsearchBDII(**query | {"attr": "*"})
print(json.dumps(Glue2.getGlue2CEInfo(sys.argv[1], host=sys.argv[2])["Value"]))
"""


@pytest.fixture
def discover(start, tmp_path):
    """Returns what DIRAC makes of the compute element in a summary."""
    need((FRAMEWORKS / "made-from").exists(), "needs DIRAC, which tests/run installs as root")

    def discover(summary, vo):
        slapd = start(Slapd())
        slapd.load(text("glue2-ldif", summary).encode(), site="EXAMPLE")
        command = [FRAMEWORKS / "bin/python", "-c", DISCOVER, vo, slapd.url.removeprefix("ldap://")]
        done = succeeded(subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60))
        sites = json.loads(done.stdout.splitlines()[-1])
        assert list(sites["EXAMPLE"]["CEs"]) == ["ce.example"]
        return sites["EXAMPLE"]["CEs"]["ce.example"]

    return discover


def test_dirac_finds_each_queue_of_the_pool_with_its_limits_and_none_on_the_head_node(discover):
    queues = discover(SUMMARIES["described"], "LHCb")["Queues"]
    assert sorted(queues) == ["nordugrid-Condor-grid", "nordugrid-Condor-xp"]
    names = "GlueCEImplementationName", "GlueCEStateStatus", "GlueCEPolicyMaxWallClockTime", "NumberOfProcessors"
    assert [queues["nordugrid-Condor-grid"][name] for name in names] == ["AREX", "production", "120", 8]


def test_dirac_describes_the_machines_that_its_pilots_will_reach(discover):
    element = discover(SUMMARIES["queues"], "cms")
    assert (element["GlueHostOperatingSystemName"], element["GlueHostArchitecturePlatformType"]) == ("linux", "x86_64")


def test_dirac_finds_the_queues_of_a_site_with_no_pool(discover):
    queues = discover(SUMMARIES["fork-only-described"], "LHCb")["Queues"]
    assert sorted(queues) == ["nordugrid-fork-build", "nordugrid-fork-fork"]
