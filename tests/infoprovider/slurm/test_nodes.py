import random

import pytest

from infoprovider.model.node_lists import compress, expand
from infoprovider.model.summary import Size, SlotState, Software, Usage
from infoprovider.slurm.nodes import parse_nodes
from tests.infoprovider.nodes import FEATURES, cluster_summary, node

ODD = (
    "\n",
    "\n\n",
    " ",
    ",",
    "=",
    "NodeName=x",
    "\nNodeName=y ",
    "State=DOWN",
    "Arch=z",
    "RealMemory=1",
    "é\0<",
    "OS=",
    " Gres=gpu:9 ",
)


def platforms(*nodes):
    return {group.names: group.platform.name for group in cluster_summary(*nodes).cluster.nodes}


def test_a_core_counts_once_where_partitions_overlap():
    summary = cluster_summary(node("a", partitions="main,short", busy=3, used=300, state="MIXED"), node("b"), node("b"))
    assert (summary.machines, summary.cores) == (2, Usage(16, 3, 13, 0))


@pytest.mark.parametrize(
    ("state", "published"),
    [
        *((f"IDLE+{flag}", SlotState.DRAINED) for flag in ("DRAIN", "FAIL", "DRAIN+INVALID_REG")),
        *((state, SlotState.OFFLINE) for state in ("DOWN", "IDLE+NOT_RESPONDING", "IDLE*", "IDLE+CLOUD+POWERED_DOWN")),
        *((f"IDLE+{flag}", SlotState.OWNER) for flag in ("RESERVED", "MAINTENANCE")),
        *((state, SlotState.OTHER) for state in ("UNKNOWN", "IDLE+PLANNED", "IDLE+REBOOT_REQUESTED", "IDLE+NEW_FLAG")),
    ],
)
def test_a_node_that_starts_no_job_has_no_free_core_but_stays_in_the_cluster(state, published):
    summary = cluster_summary(node("a", state=state))
    assert (summary.cores, summary.platforms[0].machines_by_state[published]) == (Usage(8, 0, 0, 8), 1)
    assert [group.names for group in summary.cluster.nodes] == ["a"]


@pytest.mark.parametrize(
    ("values", "cores"),
    [
        ({"state": "MIXED+DRAIN", "busy": 3, "used": 300}, Usage(8, 3, 0, 5)),
        ({"state": "MIXED", "busy": 5, "used": 16384}, Usage(8, 5, 0, 3)),
        ({"state": "MIXED", "busy": 5, "used": 16000, "kept": 384}, Usage(8, 5, 0, 3)),
        ({"state": "MIXED", "busy": 5, "memory": 1}, Usage(8, 5, 3, 0)),
        ({"state": "ALLOCATED", "busy": 12, "used": 20000}, Usage(8, 8, 0, 0)),
        ({"state": "IDLE+DYNAMIC_NORM"}, Usage(8, 0, 8, 0)),
        ({"partitions": "hidden"}, Usage(8, 0, 0, 8)),
    ],
)
def test_only_cores_that_a_job_could_have_are_free(values, cores):
    assert cluster_summary(node("a", **values)).cores == cores


@pytest.mark.parametrize(
    "use",
    [
        {"gres_used": "gpu:a100:2(IDX:0,2),gpu:(null):1(IDX:4),mps:0"},
        {"tres": "cpu=1,mem=1G,gres/gpu=3,gres/gpu:a100=2"},
    ],
)
def test_gpus_are_counted_over_all_their_types(use):
    gpu = node("a", gres="gpu:a100:4(S:0,1),gpu:1,gpumem:40G,mps:200", state="MIXED", busy=1, used=1024, **use)
    assert cluster_summary(gpu).gpus == Usage(5, 3, 2, 0)


def test_nodes_that_no_job_can_reach_are_left_out():
    assert list(platforms(node("a"), node("b", partitions=""), node("c", state="FUTURE"))) == ["a"]


def test_a_node_that_never_registered_takes_its_architecture_from_what_is_known():
    unknown = {"told": "grace,x86_64", "named": "fast,ppc64le", "maker": "intel", "bare": "(null)"}
    silent = [node(name, arch="", features=features) for name, features in unknown.items()]
    assert platforms(node("up", features="deb12,grace"), *silent) == {
        "up": "debian12-x86_64",
        "told": "linux-unversioned-arm64",
        "named": "linux-unversioned-ppc64le",
        "bare,maker": "linux-unversioned-unknown",
    }


@pytest.mark.parametrize(
    ("state", "arch"), [("IDLE+CLOUD+POWERED_DOWN", "arm64"), ("DOWN", "unknown"), ("IDLE", "unknown")]
)
def test_only_a_node_that_starts_on_demand_is_taken_to_be_like_the_others(state, arch):
    bare = node("bare", arch="", features="(null)", state=state)
    assert platforms(node("up", arch="aarch64"), bare)["bare"] == f"linux-unversioned-{arch}"


def test_features_give_software_with_its_version():
    (platform,) = cluster_summary(node("a", features="deb12,julia"), node("b")).platforms
    assert platform.software == (Software("APPS/X", None, 1), Software("julia", "1.10", 1))


def test_the_lines_of_later_releases_are_passed_over():
    later = node("a", kept=384).replace("CoresPer", "CpuBind=cores CoresPer")
    later = later.replace("   State=", "   RestrictedCoresPerGPU=2(0-1) \n   State=")
    later = later.replace("   Partitions=", "   NextState=RESUME\n   Partitions=")
    (only,) = parse_nodes(later, FEATURES).names
    assert (only.hardware.size, only.hardware.partitions) == (Size(8, 16000, 0), ("main",))


def test_a_node_that_is_cut_short_is_reported():
    summary = cluster_summary(node("a"), node("b")[:200])
    assert (summary.machines, summary.unreadable_ads) == (1, 1)


@pytest.mark.parametrize("between", ["\n   ", " "], ids=["lines", "oneliner"])
def test_odd_text_in_features_reasons_and_comments_changes_nothing(between):
    chance, clean = random.Random(18), parse_nodes(node("a") + node("b"), FEATURES)
    for _ in range(300):
        feature, comment = ("".join(chance.choices(ODD, k=6)) for _ in range(2))
        text = node("a", between, features=f"deb12,{feature}", comment=comment) + node("b", between)
        assert parse_nodes(text, FEATURES) == clean, text


def test_a_list_of_nodes_has_slurms_short_form():
    assert compress(["n002", "gpu", "n001", "n004", "n9", "n10"]) == "gpu,n[001-002,004],n[10],n[9]"
    assert list(expand("r[1-2]n[08-09],x,n[9-10]")) == ["r1n08", "r1n09", "r2n08", "r2n09", "x", "n9", "n10"]


def test_any_names_survive_the_short_form():
    chance = random.Random(18)
    for _ in range(300):
        names = {"n" + "".join(chance.choices("0019a-", k=chance.randrange(5))) for _ in range(chance.randrange(40))}
        assert set(expand(compress(names))) == names
