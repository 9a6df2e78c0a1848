"""The shares in ARC's nested GLUE2."""

from dataclasses import replace

import pytest

from infoprovider.formats.glue2_nested import NestedSite
from infoprovider.model.grid_jobs import GridJobs, JobCounts
from infoprovider.model.site import Queue
from tests.infoprovider.ads import SITE, recorded_summary
from tests.infoprovider.formats.test_formats import GRID_JOBS, SUMMARIES


def service(summary, jobs=GRID_JOBS, for_broker=False):
    (domains,) = NestedSite(summary).tree(jobs, for_broker=for_broker).values()
    return domains["AdminDomain"]["Services"]["ComputingService"]


def shares(*arguments, **options):
    return {share["Name"]: share for share in service(*arguments, **options)["ComputingShare"]}


def test_a_queue_counts_its_own_jobs_and_a_vo_its_own_part_of_them():
    found = shares(SUMMARIES["described"])
    counts = {name: (share["TotalJobs"], share["RunningJobs"], share["StagingJobs"]) for name, share in found.items()}
    assert {name: each for name, each in counts.items() if any(each)} == {
        "grid": (5, 2, 3),
        "grid_lhcb": (4, 1, 3),
        "fork": (5, 1, 0),
    }
    assert (found["grid"]["FreeSlots"], found["grid"]["UsedSlots"], found["grid_lhcb"]["UsedSlots"]) == (18, 5, None)
    assert (found["build"]["MaxSlotsPerJob"], found["build"].get("FreeSlots")) == (2, None)


def test_arcs_broker_is_offered_the_head_node_only_if_there_is_no_pool():
    def queues(summary, for_broker):
        return {share["MappingQueue"] for share in shares(SUMMARIES[summary], for_broker=for_broker).values()}

    assert queues("described", for_broker=True) == {"grid", "xp"}
    assert queues("described", for_broker=False) == {"grid", "xp", "fork", "build"}
    assert queues("fork-only-described", for_broker=True) == {"fork", "build"}


@pytest.mark.parametrize("vo", ["cms", "vo.a-long-name.projects.example.org"])
def test_the_first_match_is_the_right_share_when_one_queues_name_ends_in_anothers(vo):
    names = ["verylong", f"long_{vo}", "long", f"my-long_{vo}"]
    summary = recorded_summary(replace(SITE, queues=tuple(map(Queue, names))))
    found = service(summary, GridJobs({}, {vo: {}}))["ComputingShare"]
    assert len({share["ID"] for share in found}) == len(found)
    for name in names:
        for_dirac = next(share for share in found if share["ID"].endswith(f"{name}_{vo}"))
        assert (for_dirac["MappingQueue"], for_dirac["MappingPolicy"]["Rule"]) == (name, [f"VO:{vo}"])
        for_pyarcrest = next(share for share in found if share["Name"] == name)
        assert (for_pyarcrest["MappingQueue"], for_pyarcrest["MappingPolicy"]) == (name, None)


def test_the_service_counts_the_pools_jobs_and_those_at_the_gateway():
    summary = SUMMARIES["described"]
    site = service(replace(summary, jobs=replace(summary.jobs, running=7, waiting=2)))
    names = "TotalJobs", "RunningJobs", "WaitingJobs", "StagingJobs", "PreLRMSWaitingJobs"
    assert [site[name] for name in names] == [16, 7, 2, 3, 4]
    alone = service(SUMMARIES["fork-only"], GridJobs({"fork": JobCounts(running=1, staging=2)}, {}))
    assert [alone[name] for name in names] == [3, 1, 0, 2, 0]
