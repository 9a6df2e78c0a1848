"""The published figures are what a job of each queue would get."""

import json
from dataclasses import replace

import classad2
import pytest
from lxml import etree

from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import read_request
from gateway.model.context import JobContext
from gateway.model.request import Spool
from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.formats import glue2_nested, glue2_xml, ress
from infoprovider.formats.catalog import FORMATS
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.site import Queue, Site
from jobmanagers.condor.placement.planner import Planner
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription, Placement
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory
from tests.infoprovider.ads import HEAD, MAC, NOW, WINDOWS, partitioned, recorded_summary, static, summary_of

ADS = [
    static("alma"),
    static("far", FileSystemDomain="far"),
    static("arm", Arch="aarch64"),
    static("debian", OpSysAndVer="Debian12"),
    static("debian-arm", OpSysAndVer="Debian12", Arch="aarch64", FileSystemDomain="far"),
    static("mac", system=MAC, FileSystemDomain="mac"),
    static("ten", system=WINDOWS, FileSystemDomain="ten"),
    static("xp", system={"OpSys": "WINNT51", "Arch": "INTEL"}),
]
NAMES = [
    *("", "linux", "Windows", "osx", "arm64", "amd64", "i386", "debian", "debian12", "debian12-aarch64", "debian13"),
    *("linux-arm64", "windowsxp", "windows-x86", "macos14-arm64", "macos linux", "amiga", "amiga linux"),
]


def site(*queues):
    return Site("ce.example", queues=queues)


def text(name, summary):
    return FORMATS[name].render(summary, NOW).decode()


def matched(job, summary, settings):
    """How many machines of each platform HTCondor finds for the requirements that the job would be submitted with."""
    try:
        requirements = Planner(settings, {}, HEAD, "alice").plan(job, PoolMemory(0).view(summary)).requirements
    except JobError:
        requirements = "false"
    job_ad = classad2.ClassAd({"Requirements": classad2.ExprTree(requirements)})
    machines = [ad for ad in ADS if classad2.ClassAd(ad).matches(job_ad)]
    return {each.name: each.machines for each in summary_of(machines).platforms}


@pytest.mark.parametrize("settings", [CondorSettings(), CondorSettings(default_opsys=("WINDOWS", "macOS"))])
@pytest.mark.parametrize("names", NAMES)
def test_reached_by_default_is_where_the_queue_sends_a_plain_job(names, settings):
    platforms = tuple(names.split())
    summary = summary_of(ADS, site(Queue("condor", default_platform=platforms)), settings.overrides)
    job = JobDescription("/bin/true", "/", "", placement=Placement(default_platforms=platforms))
    published = {each.name: each.default_machines for each in summary.platforms if each.reached_by_default}
    assert published == matched(job, summary, settings)


def test_a_recipe_reaches_its_platform_whatever_the_queues_default():
    summary = summary_of(ADS, site(Queue("condor", default_platform=("windows",))))
    for each in summary.platforms:
        request = parse(f"&(executable=/bin/true){each.recipe}")
        job = read_request(
            [request], JobContext("", "/home", Spool("/spool"), {"LOGNAME": "alice", "GLOBUS_LOCATION": "/usr"}), {}
        ).description
        job = replace(job, placement=replace(job.placement, default_platforms=("windows",)))
        assert matched(job, summary, CondorSettings()) == {each.name: each.machines}


def test_each_share_says_whether_its_own_queue_goes_there():
    summary = summary_of(ADS, site(Queue("condor"), Queue("apple", default_platform=("macos",))))
    path = "g:ComputingShare[g:OtherInfo='ReachedByDefault=true']/g:Name/text()"
    reached = etree.fromstring(glue2_xml.render(summary, NOW)).xpath(path, namespaces={"g": glue2_xml.NAMESPACE})
    assert sorted(reached) == ["almalinux9-x86_64 condor", "debian12-x86_64 condor", "macos14-arm64 apple"]


def test_the_largest_job_is_within_the_queues_limits():
    queues = site(Queue("condor", max_cores=4, max_memory_mib=2048), Queue("big"))
    summary = summary_of(partitioned(cores=8, memory=16384, jobs=[(5, 1024)]), queues)
    (platform,) = json.loads(text("json", summary))["platforms"]
    assert platform["largest_jobs"] == [{"cores": 4, "memory_mib": 2048, "gpus": 0}]
    assert platform["largest_jobs_now"] == [{"cores": 3, "memory_mib": 2048, "gpus": 0}]
    assert "Largest job   4 cores, 2 GiB" in text("table", summary)
    assert "largest job 8 cores, 16 GiB" in text("html", summary)
    assert ress.cluster_ads(summary)[0]["GridgateMaxMemoryPerJob"] == 2048
    assert "MaxSlotsPerJob: 8" in text("glue2-ldif", summary)


def test_a_machine_with_less_than_the_queues_default_memory_is_not_reached():
    ads = [static("small", memory=1024), *partitioned("busy", memory=8192, jobs=[(1, 8000)])]
    assert summary_of(ads, site(Queue("condor", default_memory_mib=4096))).platforms[0].default_machines == 1


@pytest.mark.parametrize("has_pool", [True, False])
def test_a_site_without_fork_publishes_none(has_pool):
    without = Site("ce.example", queues=(Queue("condor"),) * has_pool, fork_enabled=False)
    summary = recorded_summary(without) if has_pool else summarise_without_pool(HEAD, Setup(without), NOW)
    documents = [text(name, summary) for name in FORMATS if name != "json"]
    documents.append(str(glue2_nested.NestedSite(summary).tree(GridJobs({}, {}), for_broker=True)))
    assert not [each for each in documents if "fork" in each.lower() or "head node" in each.lower()]
    assert json.loads(text("json", summary))["site"]["fork_enabled"] is False
