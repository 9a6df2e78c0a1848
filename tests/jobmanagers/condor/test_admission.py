"""Refusals, the reasons for waiting, and the machines that a job tries first."""

from dataclasses import replace

import pytest

from jobmanagers.pool_view import PoolMemory
from tests.infoprovider.ads import MAC, NOW, claimed, partitioned, recorded_summary, static, summary_of
from tests.jobmanagers.condor.recorded import Site

TERABYTE = "(min_memory=1048576)"


@pytest.mark.parametrize(
    ("relations", "clause", "nearest"),
    [
        (TERABYTE, "asking for 1,024 GiB excludes 7 machines", "almalinux9-x86_64"),
        ("(cores=9)", "job: asking for 9 cores excludes 7 machines. ", "debian12-x86_64"),
        ("(platform=windows)(min_memory=9000)", "platform windows excludes 5 machines", "windows10-x86_64"),
        ("(platform=macos)(gpus=1)", "job: asking for 1 GPU excludes 1 machine, platform macos", "almalinux9-x86_64"),
        ('(software="matlab<9.10")', "matlab 9.9, and is reached with", "macos14-arm64"),
        ('(software="matlab>=20")', "software matlab>=20 excludes 7 machines", "debian12-x86_64"),
        ("(condorsubmit=(requirements 'Memory > 100000'))", "64 GiB", "almalinux9-x86_64"),
        ("(platform=macos)(condorsubmit=(universe java))", "job: the java universe excludes 1", "debian12-x86_64"),
    ],
)
def test_a_refusal_names_the_clause_and_the_nearest_thing_to_what_was_asked(relations, clause, nearest):
    refusal = Site().refusal(relations)
    assert clause in refusal
    assert refusal.endswith(f"(platform={nearest})")


@pytest.mark.parametrize(
    ("relations", "ending"),
    [
        ("(job_type=mpi)", "No machine offers the parallel universe: run the ranks on one machine"),
        ("(condorsubmit=(universe java))", "No machine offers the java universe: send a Java runtime"),
        ("(condorsubmit=(container_image x))", "No machine offers the container universe: send the program itself"),
        ("(gpus=1)", "No machine has a GPU"),
        ("(platform=macos)(condorsubmit=(should_transfer_files NO))", "Allow file transfer"),
        ("(condor_os=SOLARIS)", "condor_os (SOLARIS) excludes 2 machines"),
        ("(condorsubmit=(requirements HasDocker))", "the requirement HasDocker excludes 2 machines"),
    ],
)
def test_no_machine_is_offered_that_would_not_help(relations, ending):
    refusal = Site(summary_of([static(), static("mac", system=MAC, FileSystemDomain="mac")])).refusal(relations)
    assert ending in refusal
    assert "nearest" not in refusal


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ("request_disk 900TB", "request_disk 900TB may exclude more, and is not judged here"),
        ("""requirements 'Machine == "mac.example"'""", "name theirs too, with (platform=...)"),
        ("requirements 'OpSys == LINUX'", 'if it is text, write "LINUX"'),
        ("requirements 'Machine == mac.example'", 'if it is text, write "mac.example"'),
    ],
)
def test_a_job_that_waits_on_what_cannot_be_judged_gets_a_hint(pair, words):
    assert words in Site().why(f"(condorsubmit=({pair}))")


def test_the_nearest_on_offer_is_never_one_that_the_site_forbids():
    assert "macos14" not in Site(requirements='OpSys != "macOS"').refusal("(platform=macos)")
    assert "nearest" not in Site(requirements="false").refusal("")


def test_an_unknown_name_is_refused_with_those_on_offer():
    assert Site().refusal("(platform=windos)").endswith("windowsxp-i386; did you mean windows?")
    assert Site().refusal("(software=mathlab)").endswith("did you mean matlab?")


def test_a_job_as_large_as_the_largest_machine_is_taken_and_no_larger():
    site = Site(summary_of(partitioned(cores=32, jobs=[(8, 1024)])))
    assert site.lines("(xcount=32)")["request_cpus"] == "32"
    assert "asking for 33 cores" in site.refusal("(xcount=33)")


@pytest.mark.parametrize("relations", [TERABYTE, "(platform=rocky8-x86_64)", "(platform=macos)"])
def test_nothing_is_refused_on_a_stale_or_empty_view_or_by_a_pool_that_grows(relations):
    relations += "(executable=/usr/bin/env)"
    assert Site().refusal(relations, files_ready=True)
    assert Site().text(relations, now=NOW + 3600, files_ready=True)
    for site in (Site(recorded_summary().degraded("down")), Site(summary_of([])), Site(refuse_impossible=False)):
        assert site.text(relations, files_ready=True)


def test_a_machine_that_is_asleep_or_briefly_away_is_waited_for():
    asleep = Site(summary_of([static(), static("mac", system=MAC, Offline=True)]))
    assert asleep.text("(platform=macos)")
    assert "asleep or away" in asleep.why("(platform=macos)")

    site, memory, alone = Site(), PoolMemory(100), summary_of([static()])
    memory.view(summary_of([static(), static("mac", system=MAC)]))
    site.view = memory.view(replace(alone, taken_at=NOW + 50))
    assert "asleep or away" in site.why("(platform=macos14-arm64)")
    site.view = memory.view(replace(alone, taken_at=NOW + 101))
    assert "platform macos excludes 1 machine" in site.refusal("(platform=macos)")


@pytest.mark.parametrize("expression", ["HasTea", "Memory < 100", "100 >= Memory", "Cpus == 3", "time() < 0"])
def test_what_the_view_cannot_settle_is_no_ground_for_a_refusal(expression):
    site, relations = Site(), f"(condorsubmit=(requirements '{expression}'))"
    assert "GridgateChoosy" not in site.text(relations)
    assert f"the requirement {expression} may exclude more" in site.why(relations)


def test_a_pool_with_no_shared_file_system_refuses_a_plain_request():
    site = Site(summary_of([static(f"n{number}", FileSystemDomain=f"n{number}") for number in range(20)]))
    assert "the default file system domain (site.example) excludes 20 machines" in site.refusal("")


def test_a_job_for_a_busy_machine_is_told_so():
    site = Site(summary_of([static(), claimed("big", memory=9000)]))
    assert site.why("(min_memory=8192)") == (
        "it has 1 suitable machine, too busy to take it now; asking for 8 GiB excludes 1 machine"
    )


def preferred(site, relations=""):
    return site.lines(relations)["requirements"].partition("GridgateChoosy is false || ")[2].removesuffix(")")


def test_a_job_first_tries_the_weakest_machines_that_are_enough():
    site = Site(summary_of([*partitioned("a"), *partitioned("b"), *partitioned("big", memory=65536)]))
    assert preferred(site) == "TARGET.TotalMemory <= 24576"
    assert preferred(site, "(min_memory=32768)") == ""
    assert preferred(Site()) == "(TARGET.TotalGPUs ?: 0) == 0"
    assert preferred(Site(requirements='Machine != "broken"')) == preferred(Site())
    assert preferred(Site(scarce_wait_seconds=0)) == ""


@pytest.mark.parametrize(("mips", "clause"), [(25500, "TARGET.TotalMemory <= 24576"), (50000, "TARGET.Mips >= 40000")])
def test_speed_decides_only_where_the_difference_is_real(mips, clause):
    site = Site(summary_of([*partitioned("a", Mips=25000), *partitioned("big", 4, 65536, Mips=mips)]))
    assert preferred(site, "(condorsubmit=(rank KFlops))") == clause
    assert preferred(site) == "TARGET.TotalMemory <= 24576"
