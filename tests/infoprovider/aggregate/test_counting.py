import random
from collections import Counter

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infoprovider.model.site import Queue, TargetOverrides
from infoprovider.model.summary import FileSystemDomain, Presence, Size, SlotState, Software, Usage
from tests.infoprovider.ads import LINUX, MAC, MATLAB, WINDOWS, claimed, cores, partitioned, static, summary_of

WHOLE = {"CAN_RUN_WHOLE_MACHINE": True}
FOUR_SLOTS = [static(number=n) for n in range(1, 5)]

# (busy, free, unavailable)
CASES = {
    "an exhausted parent is still Unclaimed": (partitioned(jobs=[(8, 1024)]), (8, 0, 0)),
    "idle cores with no memory": (partitioned(jobs=[(4, 16384)]), (4, 0, 4)),
    "a child's ad has not arrived": (partitioned(jobs=[(3, 1024)])[:1], (3, 5, 0)),
    "a child's ad has not left": (partitioned() + partitioned(jobs=[(3, 1024)])[1:], (0, 8, 0)),
    "a child without its parent": (partitioned(jobs=[(3, 1024)])[1:], (3, 0, 0)),
    "an old parent that does not give its size": (partitioned(jobs=[(3, 1024)], TotalSlotCpus=None), (3, 5, 0)),
    "a claimed parent": (partitioned(jobs=[(3, 1024)], State="Claimed"), (3, 0, 5)),
    "a drained parent": (partitioned(jobs=[(3, 1024)], State="Drained"), (3, 0, 5)),
    "a draining parent": (partitioned(Draining=True), (0, 0, 8)),
    "cores lost to broken slots": (partitioned(BrokenSlotCpus=2), (0, 8, 2)),
    "the owner is at the keyboard": ([static(State="Owner")], (0, 0, 1)),
    "matched and preempting": ([static(State="Matched"), static(number=2, State="Preempting")], (2, 0, 0)),
    "START is false": ([static(Start=False)], (0, 0, 1)),
    "START depends on the job": ([static(Start="/Expr(TARGET.Project == 1)/")], (0, 1, 0)),
    "asleep": (partitioned(jobs=[(3, 1024)], Offline=True)[:1], (0, 0, 8)),
    "absent": ([static(), static("b", Absent=True)], (0, 1, 0)),
    "a backfill slot": ([static(), claimed(number=2, BackfillSlot=True)], (0, 1, 0)),
    "two startds on a host": (partitioned("x@a", jobs=[(1, 128)]) + partitioned("y@a", cores=2), (1, 9, 0)),
    "an idle whole-machine slot": ([*FOUR_SLOTS, static(number=5, cores=4, **WHOLE)], (0, 4, 0)),
    "a busy whole-machine slot": ([*FOUR_SLOTS, claimed(number=5, cores=4, **WHOLE)], (4, 0, 0)),
    "a whole-machine slot alone": ([static(cores=4, **WHOLE)], (0, 4, 0)),
    "a whole-machine slot of another startd": ([static("x@a"), static("y@a", cores=4, **WHOLE)], (0, 5, 0)),
    "deliberate overcommit": ([static(number=n, DetectedCpus=2) for n in range(4)], (0, 4, 0)),
    "HTCondor 6.8": ([static(Name="vm1@a"), claimed(Name="vm2@a")], (1, 1, 0)),
    "names in another case": ([{name.upper(): value for name, value in claimed().items()}], (1, 0, 0)),
    "another daemon's ad": ([static(), static(MyType="StartD"), static(MyType="GridCluster")], (0, 1, 0)),
}


@pytest.mark.parametrize(("ads", "expected"), CASES.values(), ids=CASES)
def test_each_core_is_counted_once(ads, expected):
    summary = summary_of(ads)
    assert (summary.machines, cores(summary), summary.cores.total) == (1, expected, sum(expected))


def test_an_unmarked_whole_machine_slot_overlaps_only_if_the_site_says_so():
    ads = [*FOUR_SLOTS, static(number=5, cores=4, DetectedCpus=4)]
    assert summary_of(ads).cores.total == 8
    assert summary_of(ads, unmarked_whole_machine_slots=True).cores.total == 4


def test_a_whole_machine_job_fits_now_only_while_the_machine_is_idle():
    whole = static(number=5, cores=4, memory=8192, **WHOLE)
    (idle,) = summary_of([*FOUR_SLOTS, whole]).platforms
    (in_use,) = summary_of([claimed(), *FOUR_SLOTS[1:], whole]).platforms
    assert idle.largest_jobs_now == in_use.largest_jobs == (Size(4, 8192, 0),)
    assert in_use.largest_jobs_now == (Size(1, 2048, 0),)


def test_offered_cores_are_published_and_not_detected_ones():
    big = partitioned("big", cores=32, memory=65536, jobs=[(8, 1024)] * 3, DetectedCpus=64)
    summary = summary_of(big + FOUR_SLOTS)
    assert (summary.machines, summary.cores) == (2, Usage(total=36, busy=24, free=12, unavailable=0))
    assert summary.jobs.running == 3
    assert summary.platforms[0].largest_job(Queue("any")).cores == 32
    assert summary.platforms[0].largest_job(Queue("small", max_cores=4)).cores == 4


def test_free_cores_on_one_machine_and_memory_on_another_are_not_one_job():
    ads = partitioned("a", jobs=[(1, 15360)]) + partitioned("b", jobs=[(7, 1024)])
    assert summary_of(ads).platforms[0].largest_jobs_now == (Size(7, 1024, 0), Size(1, 15360, 0))


def test_gpus_are_counted_from_what_the_parent_has_left():
    assert summary_of(partitioned(jobs=[(1, 128)], GPUs=1, TotalSlotGPUs=4)).gpus == Usage(4, 3, 1, 0)


def test_machines_and_slots_are_counted_by_state():
    ads = [
        *partitioned("a", jobs=[(1, 128)] * 2),
        static("b", State="Owner"),
        *partitioned("c", State="Drained"),
    ]
    (platform,) = summary_of([*ads, static("d"), static("e", Offline=True)]).platforms
    one_each = dict.fromkeys(
        [SlotState.UNCLAIMED, SlotState.CLAIMED, SlotState.OWNER, SlotState.DRAINED, SlotState.OFFLINE], 1
    )
    assert platform.machines_by_state == one_each
    assert platform.slots_by_state == one_each | {SlotState.UNCLAIMED: 2, SlotState.CLAIMED: 2}


def test_a_claim_without_a_job_is_busy_but_not_running():
    summary = summary_of([claimed(Activity="Idle")])
    assert (summary.cores.busy, summary.jobs.running) == (1, 0)


def test_nearly_equal_machines_share_a_memory_class_and_the_big_one_shows():
    ads = [ad for memory in (15940, 16000, 16384, 515000) for ad in partitioned(f"m{memory}", memory=memory)]
    classes = summary_of(ads).platforms[0].memory_classes
    assert [(each.memory_mib, each.machines) for each in classes] == [(515000, 1), (15940, 3)]


def test_software_is_listed_by_version_from_the_attributes_the_site_names():
    ads = [static("a", matlab_version="9.14"), static("a", 2, matlab_version="9.14"), static("b", MATLAB_VERSION=9.9)]
    ads += [static("c", HasJava=True), static("d", HasJava=False, SECRET="x")]
    (platform,) = summary_of(ads, software=MATLAB | {"java": "hasjava"}).platforms
    assert platform.software == (Software("java", None, 1), Software("matlab", "9.14", 1), Software("matlab", "9.9", 1))


def test_a_host_with_two_platforms_is_one_machine_of_the_pool():
    summary = summary_of([static("x@a"), static("y@a", OpSysAndVer="Debian12")])
    assert (summary.machines, [platform.machines for platform in summary.platforms]) == (1, [1, 1])


def test_the_head_node_is_not_passed_off_as_the_pool():
    ads = [static("a", OpSysAndVer="AlmaLinux8"), static("b", system=WINDOWS), static("c", Arch="aarch64")]
    summary = summary_of(ads)
    assert {each.name for each in summary.platforms} == {"almalinux8-x86_64", "windows10-x86_64", "almalinux9-arm64"}
    assert summary.head_node.platform.name == "almalinux9-x86_64"


@pytest.mark.parametrize(
    ("overrides", "reached"),
    [
        (TargetOverrides(), {"linux": 1, "windows": 0}),
        (TargetOverrides(any_filesystem_domain=True), {"linux": 2, "windows": 0}),
        (TargetOverrides(opsys=("windows",), filesystem_domain="FAR"), {"linux": 0, "windows": 1}),
    ],
)
def test_the_default_target_decides_what_is_reached_with_no_overrides(overrides, reached):
    ads = [static("a"), static("b", FileSystemDomain="far"), static("c", system=WINDOWS, FileSystemDomain="far")]
    for platform in summary_of(ads, overrides=overrides).platforms:
        assert platform.default_machines == reached[platform.os_family]
        assert platform.reached_by_default == bool(reached[platform.os_family])


def test_a_platform_in_two_spellings_has_requirements_that_select_both_and_no_more():
    old, new = {"OpSys": "WINNT51", "Arch": "INTEL"}, {"OpSys": "WINDOWS", "OpSysMajorVer": 501, "Arch": "INTEL"}
    ads = [static("old", system=old), static("new", system=new), static("ten", system=WINDOWS, Arch="INTEL")]
    xp = summary_of(ads).platforms[0]
    selected = [ad["Machine"] for ad in ads if classad2.ExprTree(xp.requirements).eval(classad2.ClassAd(ad)) is True]
    assert selected == ["old", "new"]
    assert f"(requirements '{xp.requirements}')(should_transfer_files YES)" in xp.recipe


def test_a_class_is_the_ad_of_an_idle_machine():
    summary = summary_of(partitioned(jobs=[(3, 1024)], Mips=25000, HasJava=True, HasDocker="/Expr(X)/")[:1])
    (machines,) = summary.classes
    assert machines.attributes == LINUX | {
        "Cpus": 8,
        "Memory": 16384,
        "GPUs": 0,
        "TotalCpus": 8,
        "TotalMemory": 16384,
        "PartitionableSlot": True,
        "HasJava": True,
        "FileSystemDomain": "site.example",
    }
    assert (machines.free, machines.mips, machines.unknown) == ((Size(5, 15360, 0),), 25000, ("HasDocker",))
    assert {*machines.attributes, "HasSingularity"} <= set(summary.class_attributes)


def test_sleeping_and_absent_machines_are_classes_though_absent_ones_are_not_capacity():
    summary = summary_of([static("a", Offline=True), static("b", system=MAC, Absent=True)])
    assert [(each.presence, each.free) for each in summary.classes] == [(Presence.OFFLINE, ()), (Presence.ABSENT, ())]
    assert (len(summary.platforms), summary.machines, summary.absent_machines) == (1, 1, 1)


def test_classes_stay_few_when_every_host_has_its_own_domain_speed_and_memory():
    ads = [static(f"n{n}", memory=16000 + n % 97, FileSystemDomain=f"n{n}", Mips=20000 + n) for n in range(2001)]
    summary = summary_of([*ads, static("shared", memory=16000)])
    own, shared = summary.classes
    assert (own.machines, own.slots, own.mips, own.attributes["Memory"]) == (2001, 2001, 21000, 16096)
    assert (own.unknown, shared.unknown) == (("FileSystemDomain",), ())
    assert summary.platforms[0].filesystem_domains == (
        FileSystemDomain("site.example", 1),
        FileSystemDomain(None, 2001),
    )


ODD_VALUES = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.lists(st.none())
)


@given(st.dictionaries(st.sampled_from(sorted(partitioned(GPUs=0, Mips=1)[0].keys() - {"Machine"})), ODD_VALUES))
def test_one_odd_ad_spoils_nothing_else(oddities):
    good = partitioned("good", jobs=[(3, 1024)], system=MAC)
    platforms = summary_of([*good, partitioned("odd")[0] | oddities]).platforms
    assert summary_of(good).platforms[0] in platforms
    assert all(min(each.cores.busy, each.cores.free, each.cores.unavailable) >= 0 for each in platforms)


@st.composite
def startds(draw, name, system):
    """The ads of a startd, made from its true (busy, free, unavailable) cores."""
    busy, idle = draw(st.lists(st.integers(1, 4), max_size=3)), draw(st.integers(1, 4))
    closed = draw(st.sampled_from([{}, {}, {"State": "Owner"}, {"State": "Drained"}, {"Start": False}]))
    total = sum(busy) + idle
    if draw(st.booleans()):
        ads = partitioned(name, total, 8192, [(job, 512) for job in busy], system, **closed)
        ads = ads[: draw(st.integers(1, len(ads)))]
    else:
        ads = [claimed(name, n, job, system=system) for n, job in enumerate(busy)]
        ads.append(static(name, 9, idle, system=system, **closed))
        if draw(st.booleans()):
            ads.append(static(name, 10, total, system=system, **WHOLE))
    if draw(st.booleans()):
        ads.append(claimed(name, 11, total, system=system, BackfillSlot=True))
    return ads, Counter({"busy": sum(busy), "unavailable" if closed else "free": idle})


@given(st.data())
def test_the_totals_of_a_generated_pool_equal_its_truth(data):
    ads, truth = [], {family: Counter() for family in ("linux", "macos", "windows")}
    for host in range(data.draw(st.integers(0, 6))):
        family, system = data.draw(st.sampled_from([("linux", LINUX), ("macos", MAC), ("windows", WINDOWS)]))
        absent = data.draw(st.integers(0, 5)) == 5
        truth[family]["machines"] += not absent
        for startd in range(data.draw(st.integers(1, 2))):
            more, usage = data.draw(startds(f"s{startd}@host{host}", system))
            ads += [ad | {"Absent": absent} for ad in more]
            truth[family].update({} if absent else usage)
    random.Random(len(ads)).shuffle(ads)
    summary = summary_of(ads)
    found = {
        each.os_family: Counter(
            machines=each.machines, busy=each.cores.busy, free=each.cores.free, unavailable=each.cores.unavailable
        )
        for each in summary.platforms
    }
    assert found == {family: counts for family, counts in truth.items() if counts["machines"]}
    for each in summary.platforms:
        assert sum(group.machines * group.cores for group in each.memory_classes) == each.cores.total


def test_a_startd_is_only_in_its_own_file_system_domain():
    summary = summary_of([static("x@a"), static("y@a", cores=8, OpSys="linux", FileSystemDomain="far")])
    classes = [(each.attributes["FileSystemDomain"], each.attributes["Cpus"]) for each in summary.classes]
    assert sorted(classes) == [("far", 8), ("site.example", 1)]
    assert (summary.machines, summary.cores.total) == (1, 9)
