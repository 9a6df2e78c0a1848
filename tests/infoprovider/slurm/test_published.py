"""A cluster's queues in the formats, alone and beside an HTCondor pool."""

import random
import re
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest

from gateway.client.request import Needs, Request
from gateway.client.sites.job_router import router_settings
from gateway.client.sites.matching import Demand
from gateway.client.sites.offers import Offer
from infoprovider.aggregate.merging import merged
from infoprovider.formats import ress
from infoprovider.formats.catalog import FORMATS
from infoprovider.formats.glue2 import entities
from infoprovider.formats.glue2_entity import EntityType
from infoprovider.formats.glue2_nested import NestedSite
from infoprovider.model.cluster import Partition
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.site import Queue
from infoprovider.model.status import SiteStatus
from infoprovider.model.summary import Daemon, Size, Usage
from jobmanagers.description import JobDescription, Placement, Resources
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory
from jobmanagers.slurm.placement import Placer
from tests.infoprovider.ads import NOW, summary_of
from tests.infoprovider.formats.test_formats import SUMMARIES, text
from tests.infoprovider.nodes import cluster_summary, node

SLURM, BOTH = SUMMARIES["slurm"], SUMMARIES["both"]


def of_kind(summary, kind):
    return {entity.name: entity for entity in entities(summary) if entity.kind is kind}


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_names_a_node_or_another_batch_system(name):
    assert "secret" not in text(name, SLURM) + text(name, BOTH)
    published = text(name, SLURM).lower()
    if name == "html":  # HTCondor is also one of the clients that the page has commands for.
        published = re.sub(r".*(#|\"|for-)htcondor.*", "", published)
    assert "condor" not in published


def test_a_queue_with_a_partition_is_published_with_only_its_nodes_and_limits():
    shares = {name: share.own for name, share in of_kind(SLURM, EntityType.SHARE).items()}
    assert "almalinux9-arm64 quick" not in shares
    figures = ("FreeSlots", "MaxSlotsPerJob", "MaxWallTime")
    assert [shares["debian12-x86_64 quick"][key] for key in figures] == [5, 2, 1800]
    assert [shares["debian12-x86_64 slurm"][key] for key in figures] == [13, 8, None]


def test_the_nodes_of_a_default_partition_that_is_down_are_not_free():
    down = Partition("main", is_default=True, is_offered=False, is_up=False)
    assert cluster_summary(node("a"), partitions=[down]).cores == Usage(8, 0, 0, 8)


def test_reached_by_default_is_where_the_job_manager_sends_a_plain_job():
    chance, outcomes = random.Random(18), set()
    for _ in range(200):
        choices = {
            "arch": ["x86_64", "aarch64"],
            "features": ["deb12", "el9"],
            "memory": [1000, 9000],
            "partitions": ["p", "q", "r", "p,q", "q,r"],
        }
        nodes = [node(f"n{n}", **{key: chance.choice(each) for key, each in choices.items()}) for n in range(5)]
        partitions = [
            Partition(name, name == "p", chance.random() < 0.8, max_seconds=chance.choice([None, 60])) for name in "pqr"
        ]
        queue = Queue(
            "slurm",
            default_platform=chance.choice([(), (), ("linux",), ("any",), ("almalinux9",), ("arm64",), ("nothing",)]),
            default_memory_mib=chance.choice([None, 2000]),
            default_wall_seconds=chance.choice([None, 600]),
            partition=chance.choice([None, None, "q"]),
        )
        summary = cluster_summary(*nodes, partitions=partitions, queues=(queue,))
        needs = Resources(min_memory=queue.default_memory_mib, wall_time=queue.default_wall_seconds)
        job = JobDescription("/bin/true", "/", "/", (), (), resources=needs, partition=queue.partition)
        job = replace(job, placement=Placement(default_platforms=queue.default_platform))
        try:
            groups = Placer(summary.cluster, ["x86_64"], ()).place(job, None).nodes
        except JobError:
            groups = ()
        for platform in summary.platforms:
            assert platform.default_machines == sum(each.count for each in groups if each.platform == platform.platform)
        outcomes.add(bool(groups))
    assert outcomes == {True, False}


def test_two_batch_systems_are_added_up_and_each_queue_keeps_its_own_machines():
    pool, cluster = BOTH.batch_systems
    assert BOTH.cores == Usage.sum([pool.cores, cluster.cores])
    platforms = {platform.name: platform for platform in BOTH.platforms}
    assert len(platforms) == len(BOTH.platforms)
    debian, arm = platforms["debian12-x86_64"], platforms["almalinux9-arm64"]
    assert {name: reach.cores.total for name, reach in debian.queues.items()} == {"condor": 10, "slurm": 16, "quick": 8}
    assert (debian.cores.total, arm.largest_jobs, arm.queues["slurm"].largest_jobs) == (26, (), (Size(4, 16384, 2),))
    managers = {name: each.own["TotalSlots"] for name, each in of_kind(BOTH, EntityType.MANAGER).items()}
    assert (managers["condor"], managers["slurm"]) == (23, 20)


def test_arcs_clients_find_both_systems_software_under_the_one_manager_that_they_read():
    (domains,) = NestedSite(BOTH).tree(GridJobs({}, {}), for_broker=True).values()
    service = domains["AdminDomain"]["Services"]["ComputingService"]
    assert {each["Name"]: each["FreeSlots"] for each in service["ComputingShare"]} == {
        "condor": 18,
        "slurm": 17,
        "quick": 5,
    }
    software = service["ComputingManager"]["ApplicationEnvironments"]["ApplicationEnvironment"]
    assert {"matlab", "julia"} <= {each["AppName"] for each in software}


@pytest.mark.parametrize(
    ("daemon", "down", "up"), [(Daemon.CONTROLLER, "slurm", "condor"), (Daemon.SCHEDD, "condor", "slurm")]
)
def test_one_batch_systems_outage_leaves_the_other_in_production(daemon, down, up):
    summary = SiteStatus(unreachable=(daemon,)).applied_to(BOTH)
    states = {name: each.inherited["ServingState"] for name, each in of_kind(summary, EntityType.ENDPOINT).items()}
    assert (states[down], states[up], states["https"]) == ("queueing", "production", "production")
    ads = {(ad["GlueCEInfoJobManager"], ad["GridgateHealth"]) for ad in ress.cluster_ads(summary)}
    assert ads == {(down, "degraded"), (up, "ok")}


def test_the_pool_view_keeps_the_two_apart_and_trusts_htcondors_while_slurm_is_down():
    pool, cluster = BOTH.batch_systems
    view = PoolMemory(0).view(SiteStatus(unreachable=(Daemon.CONTROLLER,)).applied_to(BOTH))
    assert (view.classes, view.cluster, cluster.classes) == (pool.classes, cluster.cluster, ())
    assert view.is_trusted(NOW)


@pytest.mark.parametrize(("summary", "queue"), [(SLURM, None), (BOTH, "slurm")], ids=["alone", "both"])
def test_a_job_that_a_collector_sends_to_slurms_platform_gets_slurms_queue(summary, queue):
    demand = Demand(Request(executable="job", needs=Needs(["almalinux9-arm64"])))
    (offer,) = demand.suitable([msgspec.convert(ad, Offer) for ad in ress.cluster_ads(summary)])
    sent = demand.sent_to(offer)
    assert (sent.needs.queue, sent.condor_submit) == (queue, {})


def test_a_platform_that_both_systems_have_gets_a_route_to_each():
    ads = ress.cluster_ads(BOTH)
    assert router_settings(ads, None).count("@=route") == len(ads)


def test_the_worker_needs_no_htcondor():
    program = "import sys, infoprovider.slurm.worker; sys.exit(any('condor' in name for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_stored_view_of_htcondors_machines_lasts_until_its_collector_answers():
    stored = PoolMemory(0).view(BOTH)
    view = PoolMemory(0, stored, NOW).view(merged([summary_of([]).degraded("no answer"), SLURM], BOTH.site))
    assert view == replace(stored, trusted_until=0)
