import json
import re
from collections import Counter
from dataclasses import replace

import classad2
import pytest
from lxml import etree, html

from infoprovider.aggregate.counting import Setup, summarise_without_pool
from infoprovider.aggregate.merging import merged
from infoprovider.formats import glue2_xml, ress, summary_json
from infoprovider.formats.catalog import FORMATS
from infoprovider.model.grid_jobs import GridJobs, JobCounts
from infoprovider.model.site import Queue, Site
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, ServingState
from infoprovider.settings import BenchmarkSettings, InfoSettings
from tests.infoprovider.ads import (
    HEAD,
    HOSTILE,
    NOW,
    SITE,
    hostile_summary,
    recorded_summary,
    static,
    summary_of,
)
from tests.infoprovider.nodes import MIXED_NODES, cluster_summary
from tests.infoprovider.nodes import QUEUES as SLURM_QUEUES

GLUE = {"g": glue2_xml.NAMESPACE}
QUEUES = Site("ce.example", queues=(Queue("long", max_wall_seconds=48 * 3600), Queue("a,b+c", max_cores=2)))
FURTHER_QUEUES = ("a,b+c", "xp", "quick")  # They offer the cores of an earlier queue again.
LIMITS = {"max_wall_seconds": 7200, "max_cpu_seconds": 3600, "default_memory_mib": 512, "default_wall_seconds": 600}
DESCRIBED_SITE = Site(
    "ce.example",
    queues=(Queue("grid", **LIMITS), Queue("xp", default_platform=("windowsxp",), **LIMITS)),
    runtimes=("ENV/PROXY", "APPS/HEP/ATLAS-SITE-LCG", "APPS/C++-1.2-rc1"),
    head_node_queues=(Queue("fork", **LIMITS), Queue("build", max_cores=2, **LIMITS)),
)
DESCRIPTION = {
    "vos": ("LHCb", "vo.a-rather-long-name.of-a-project.example.org"),
    "benchmark": BenchmarkSettings("HEPSPEC", 10, {"debian12-x86_64": 12.3}),
    "physical_cpus": 2,
    "swap_mib": 1024,
}
GRID_JOBS = GridJobs(
    {"grid": JobCounts(running=2, staging=3), "fork": JobCounts(running=1, pre_lrms_waiting=4)},
    {"lhcb": {"grid": JobCounts(running=1, staging=3)}},
)
SUMMARIES = {
    "mixed": recorded_summary(),
    "queues": recorded_summary(QUEUES, vos=("cms", "atlas"), site_name="EXAMPLE", outbound_network=True),
    "degraded": recorded_summary().degraded(HOSTILE),
    "draining": SiteStatus(ServingState.DRAINING, (Daemon.SCHEDD,)).applied_to(recorded_summary()),
    "no-schedd": SiteStatus(unreachable=(Daemon.SCHEDD,)).applied_to(
        recorded_summary(replace(SITE, fork_enabled=False))
    ),
    "described": replace(recorded_summary(DESCRIBED_SITE, **DESCRIPTION), grid_jobs=GRID_JOBS, batch_version="25.7.2"),
    "fork-only-described": replace(
        summarise_without_pool(HEAD, Setup(DESCRIBED_SITE, InfoSettings(**DESCRIPTION)), NOW), grid_jobs=GRID_JOBS
    ),
    "hostile": hostile_summary(),
    "empty": summary_of([]),
    "fork-only": summarise_without_pool(HEAD, Setup(SITE), NOW),
}
SUMMARIES["slurm"] = cluster_summary(*MIXED_NODES, vos=("cms",))
POOL = recorded_summary(Site("ce.example", queues=(Queue("condor"),)), vos=("cms",))
SUMMARIES["both"] = merged([POOL, SUMMARIES["slurm"]], replace(POOL.site, queues=(*POOL.site.queues, *SLURM_QUEUES)))
MIXED = SUMMARIES["mixed"]
every_summary = pytest.mark.parametrize("summary", SUMMARIES.values(), ids=SUMMARIES)


def text(name, summary, now=NOW):
    return FORMATS[name].render(summary, now).decode()


def xml(summary):
    return etree.fromstring(glue2_xml.render(summary, NOW))


def found(element, path):
    return element.xpath(f"{path}/text()", namespaces=GLUE)


def truth(summary):
    return {each.name: (each.cores.total, each.cores.free) for each in summary.platforms}


def rows_of(summary):
    platforms = (each for pool in summary.pools for each in pool.platforms)
    return [(each.name, each.cores.total, each.cores.free, each.recipe) for each in platforms]


def glue_truth(environments, shares):
    """From rows of (other info, instances, cores) and of (other info, free slots, queue)."""

    def platform(other_info):
        return dict(line.split("=", 1) for line in other_info)["GridgatePlatform"]

    totals = Counter()
    for other_info, (instances,), (cores,) in environments:
        totals[platform(other_info)] += int(instances) * int(cores)
    free = Counter()
    for other_info, (slots,), queue in shares:
        if "".join(queue) not in FURTHER_QUEUES:
            free[platform(other_info)] += int(slots)
    return {name: (totals[name], slots) for name, slots in free.items()}


def test_the_recording_is_the_mixed_pool_under_load():
    assert truth(MIXED) == {
        "debian12-x86_64": (10, 7),
        "almalinux9-x86_64": (4, 4),
        "macos14-arm64": (4, 3),
        "ubuntu24-arm64": (2, 2),
        "windows10-x86_64": (2, 1),
        "windowsxp-i386": (1, 1),
    }


def test_json_has_the_keys_that_scripts_rely_on_and_its_age():
    document = json.loads(text("json", MIXED, NOW + 42))
    (mac,) = (each for each in document["platforms"] if each["os_family"] == "macos")
    assert (mac["arch"], mac["machines"]) == ("arm64", 1)
    assert mac["cores"] == {"total": 4, "busy": 1, "free": 3, "unavailable": 0}
    assert (document["age_seconds"], document["health"]) == (42, "ok")
    assert "classes" not in document


@every_summary
def test_json_carries_the_whole_published_model(summary):
    def public(part):
        pools = tuple(map(public, part.batch_systems))
        return replace(part, classes=(), class_attributes=(), cluster=None, batch_systems=pools)

    assert summary_json.parse(summary_json.render(summary, NOW)) == public(summary)


@pytest.mark.parametrize("summary", [MIXED, SUMMARIES["degraded"]], ids=["mixed", "degraded"])
def test_the_table_agrees_with_the_model_and_keeps_each_recipe_on_one_line(summary):
    table = text("table", summary)
    rows = re.findall(r"^ (\S+-\S+) +\d+ +(\d+) +\d+ +(\d+)", table, re.MULTILINE)
    assert {name: (int(total), int(free)) for name, total, free in rows} == truth(summary)
    assert all(f"  {each.recipe}" in table.splitlines() for each in summary.platforms)


def test_the_table_shows_a_machines_text_and_does_not_obey_it():
    table = text("table", SUMMARIES["hostile"])
    assert "[red]$(x)" in table
    assert "\x1b" not in table


@every_summary
def test_cluster_ads_agree_with_the_model_when_htcondor_reads_them(summary):
    ads = list(classad2.parseAds(text("classads", summary), classad2.ParserType.Old))
    assert [dict(ad) for ad in ads] == ress.cluster_ads(summary)
    figures = ("GlueSubClusterName", "GlueCEInfoTotalCPUs", "GlueCEStateFreeCPUs", "GridgateRecipe")
    assert [tuple(ad[name] for name in figures) for ad in ads] == rows_of(summary)


@every_summary
def test_the_xml_agrees_with_the_model_and_its_links_lead_somewhere(summary):
    root = xml(summary)
    environments = root.xpath("g:ExecutionEnvironment[g:OtherInfo]", namespaces=GLUE)
    shares = root.xpath("g:ComputingShare[g:FreeSlots]", namespaces=GLUE)
    assert truth(summary) == glue_truth(
        [
            [found(each, f"g:{name}") for name in ("OtherInfo", "TotalInstances", "LogicalCPUs")]
            for each in environments
        ],
        [[found(each, f"g:{name}") for name in ("OtherInfo", "FreeSlots", "MappingQueue")] for each in shares],
    )
    ids = found(root, "*/g:ID")
    assert len(ids) == len(set(ids))
    assert set(found(root, "*/g:Associations/*")) <= {*ids, *summary.vos}


def test_the_head_nodes_environment_belongs_to_fork_alone():
    root = xml(summary_of([static(OpSysAndVer="AlmaLinux8")]))
    (fork,) = found(root, "g:ComputingManager[g:ProductName='fork']/g:ID")
    assert found(root, f"g:ExecutionEnvironment[g:Associations/g:ManagerID='{fork}']/g:OSVersion") == ["9"]
    assert found(root, f"g:ExecutionEnvironment[g:Associations/g:ManagerID!='{fork}']/g:OSVersion") == ["8"]
    assert found(root, "g:ComputingManager[g:ProductName='condor']/g:TotalLogicalCPUs") == ["1"]


def test_limits_are_in_seconds_for_glue_2_and_minutes_for_ress():
    summary = SUMMARIES["queues"]
    root, debian = xml(summary), ress.cluster_ads(summary)[0]
    assert set(found(root, "g:ComputingShare[g:MappingQueue='long']/g:MaxWallTime")) == {"172800"}
    assert found(root, "g:ComputingShare[starts-with(g:Name, 'debian12')]/g:MaxSlotsPerJob") == ["8", "2"]
    assert (debian["GlueCEPolicyMaxWallClockTime"], debian["GlueCEPolicyMaxSlotsPerJob"]) == (2880, 8)
    assert debian["GlueCEAccessControlBaseRule"] == "VO:cms,VO:atlas"


@pytest.mark.parametrize("name", ["table", "classads", "glue2-xml", "glue2-ldif", "html"])
def test_waiting_jobs_that_nobody_counted_are_not_published(name):
    counted = replace(
        MIXED, platforms=tuple(replace(each, jobs=replace(each.jobs, waiting=7)) for each in MIXED.platforms)
    )
    assert "waiting" not in text(name, MIXED).lower()
    assert "waiting" in text(name, counted).lower()


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("table", "last good figures, 10 minutes old"),
        ("html", "last good figures"),
        ("json", '"health": "degraded"'),
        ("classads", 'GridgateHealth = "degraded"'),
        ("glue2-xml", "<HealthState>warning"),
        ("glue2-ldif", "GLUE2EndpointHealthState: warning"),
    ],
)
def test_every_format_says_when_it_is_degraded(name, sign):
    assert sign in text(name, MIXED.degraded("no answer"), NOW + 600)
    assert sign not in text(name, MIXED, NOW + 600)


@every_summary
def test_the_page_agrees_with_the_model(summary):
    page = html.fromstring(text("html", summary))
    shown = []
    for each in page.iter("article"):
        name = each.get("id").removeprefix("platform-").removesuffix("-slurm")
        bar = [int(rect.get("width")) for rect in each.iter("rect")]
        shown.append((name, sum(bar), bar[1], *each.xpath("details//*[@class='recipe']/text()")))
    assert shown == rows_of(summary)
    assert len(set(page.xpath("//@id"))) == len(page.xpath("//@id"))
    assert len(page.xpath("//script")) == 1
