from dataclasses import replace

import pytest

from infoprovider.model.cluster import Partition
from infoprovider.model.node_lists import expand
from jobmanagers.description import JobDescription, JobType, Placement, Resources, Software
from jobmanagers.faults import JobError
from jobmanagers.slurm.placement import Placer
from tests.infoprovider.nodes import cluster_summary, node

NODES = (
    node("a1", partitions="main,long"),
    node("a2", features="deb12,julia"),
    node("arm", arch="aarch64", features="el9", cores=4, partitions="main,long"),
    node("gpu", features="el9", gres="gpu:2", partitions="gpus,condo,urgent,staff,hidden"),
    node("quad", features="el9", gres="gpu:4", partitions="condo"),
)
PARTITIONS = (
    Partition("main", is_default=True, max_seconds=3600),
    Partition("long", max_seconds=7200, max_cores_per_node=2),
    Partition("gpus", max_seconds=3600),
    Partition("condo", max_seconds=3600, accounts=("rich",)),
    Partition("urgent", max_seconds=3600, qos=("high",)),
    Partition("staff", max_seconds=3600, groups=("staff",)),
    Partition("hidden", is_offered=False),
)
CLUSTER = cluster_summary(*NODES, partitions=PARTITIONS).cluster
MPI = {"job_type": JobType.MPI}


def job(*platforms, software=(), **fields):
    needs = {name: fields.pop(name) for name in list(fields) if name in Resources.__dataclass_fields__}
    placement = Placement(platforms, software)
    return JobDescription("/bin/true", "/", "/", resources=Resources(**needs), placement=placement, **fields)


def place(job, groups=(), cluster=CLUSTER):
    """Return the job's partitions, its nodes and the nodes that are excluded."""
    target = Placer(cluster, ["x86_64"], groups).place(job, None)
    names = (
        " ".join(name for group in each for name in expand(group.names)) for each in (target.nodes, target.excluded)
    )
    return " ".join(target.partitions), *names


@pytest.mark.parametrize(
    ("job", "target"),
    [
        (job(), ("main", "a1 a2", "arm")),
        (job("linux"), ("main", "a1 a2", "arm")),
        (job("arm64"), ("main", "arm", "a1 a2")),
        (job("any"), ("main", "a1 a2 arm", "")),
        (job("any", cores=5), ("main", "a1 a2", "arm")),
        (job(software=(Software("Julia", ((">=", "1.9"),)),)), ("main", "a2", "a1 arm")),
        (job(wall_time=3601), ("long", "a1", "arm")),
        (job(partition="hidden"), ("hidden", "gpu", "")),
        (job("any", count=16, **MPI), ("main", "a1 a2", "arm")),
        (job(gpus=1), ("gpus", "gpu", "")),
        (job(gpus=1, account="rich"), ("gpus condo", "gpu quad", "")),
        (job(gpus=1, qos="high"), ("gpus urgent", "gpu", "")),
        (job(gpus=3), ("condo", "quad", "gpu")),
    ],
)
def test_a_job_gets_the_partitions_and_nodes_that_suit_it(job, target):
    assert place(job) == target


def test_a_partition_for_some_unix_groups_is_only_for_their_members():
    assert place(job(gpus=1), groups={"staff"})[0] == "gpus staff"
    with pytest.raises(JobError, match="no partition staff with nodes that your account may use"):
        place(job(partition="staff"))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (job("debain12"), "no node has the platform debain12.*debian12"),
        (job("arm64", cores=5), r"allow 4 cores. It would run with \(platform=almalinux9-x86_64 debian12-x86_64\)"),
        (job(gpus=5), "allow 4 GPUs$"),
        (job(min_memory=16385), "allow 16 GiB"),
        (job(wall_time=7201), "121 minutes.*allow 120 minutes"),
        (job(wall_time=7200, cores=3), "allow 60 minutes"),
        (job(software=(Software("julia", (("<", "1.9"),)),)), "software julia<1.9"),
        (job("any", count=17, **MPI), "17 ranks at once, and a partition has room for 16"),
        (job(count=3, ranks=3, **MPI), "3 nodes at once, and a partition has room for 2"),
        (job(count=2, ranks=18, cores=2, **MPI), "asks for 9 cores"),
        (job(count=2, cores=3, min_memory=16384, **MPI), "room for 0"),
    ],
)
def test_a_job_that_could_never_start_is_refused_with_the_need_that_is_not_met(job, message):
    with pytest.raises(JobError, match=message):
        place(job)


def test_a_partitions_limits_on_the_number_of_nodes_apply():
    wide, narrow = (
        replace(CLUSTER, partitions=(Partition("main", **limit),)) for limit in ({"min_nodes": 2}, {"max_nodes": 1})
    )
    assert place(job(count=2, ranks=2, **MPI), cluster=wide)[1] == "a1 a2"
    with pytest.raises(JobError, match="only jobs of several nodes"):
        place(job(), cluster=wide)
    with pytest.raises(JobError, match="room for 8"):
        place(job(count=9, **MPI), cluster=narrow)
