"""The rules of EGI's glue-validator that bear on a compute element. No package has it, so CI cannot run it."""

from collections import defaultdict

from tests.infoprovider.formats.test_formats import MIXED, SUMMARIES, every_summary, text

DESCRIBED = SUMMARIES["described"]
MANDATORY = {
    "Manager": ["ProductName", "ProductVersion"],
    "ComputingManager": ["TotalPhysicalCPUs", "TotalLogicalCPUs"],
    "ExecutionEnvironment": [
        *("Platform", "CPUTimeScalingFactor", "WallTimeScalingFactor", "MainMemorySize", "VirtualMemorySize"),
        *("OSFamily", "OSName", "OSVersion", "ConnectivityIn", "ConnectivityOut"),
    ],
    "ComputingShare": [
        *("DefaultWallTime", "DefaultCPUTime", "MaxSlotsPerJob", "ServingState"),
        *("MaxMainMemory", "GuaranteedMainMemory", "MaxVirtualMemory", "GuaranteedVirtualMemory"),
    ],
}


def entries(summary, glue_class):
    """The LDIF's entries of one class, each as a list of values for each attribute, named without `GLUE2`."""
    found = []
    for block in text("glue2-ldif", summary).split("\n\n"):
        found.append(defaultdict(list))
        for line in block.splitlines():
            name, _, value = line.partition(": ")
            found[-1][name.removeprefix("GLUE2")].append(value)
    return [entry for entry in found if f"GLUE2{glue_class}" in entry["objectClass"]]


def column(summary, glue_class, attribute):
    return [value for entry in entries(summary, glue_class) for value in entry[attribute]]


@every_summary
def test_every_endpoint_and_share_has_a_policy(summary):
    for subject, policy in (("Endpoint", "AccessPolicy"), ("Share", "MappingPolicy")):
        assert column(summary, policy, f"{policy}{subject}ForeignKey") == column(summary, subject, f"{subject}ID")


def test_the_policies_of_a_site_with_no_vos_invite_nobody():
    assert set(column(MIXED, "Policy", "PolicyRule")) == {"NONE"}


@every_summary
def test_each_total_of_jobs_is_the_sum_of_its_parts(summary):
    parts = "Running", "Waiting", "Suspended", "Staging", "PreLRMSWaiting"
    for kind in ("ComputingService", "ComputingShare"):
        for entry in entries(summary, kind):
            counts = [int(value) for part in parts for value in entry[f"{kind}{part}Jobs"]]
            assert entry[f"{kind}TotalJobs"] in ([], [str(sum(counts))])


def test_the_settings_supply_each_mandatory_attribute():
    summary = SUMMARIES["fork-only-described"]
    for kind, names in MANDATORY.items():
        assert entries(summary, kind)
        assert not [name for entry in entries(summary, kind) for name in names if not entry[kind + name]]


def test_the_settings_figures_are_published_for_the_pool():
    assert column(DESCRIBED, "Manager", "ManagerProductVersion")[-1] == "25.7.2"
    assert column(DESCRIBED, "Manager", "ComputingManagerTotalPhysicalCPUs") == ["2"]
    (xp,) = (each for each in entries(DESCRIBED, "Share") if each["EntityName"] == ["windowsxp-i386 xp"])
    names = "DefaultWallTime", "DefaultCPUTime", "GuaranteedMainMemory", "MaxMainMemory", "MaxVirtualMemory"
    assert [int(*xp[f"ComputingShare{name}"]) for name in names] == [600, 3600, 512, 1024, 2048]


def test_no_figure_is_invented_for_a_site_that_gives_none():
    published = text("glue2-ldif", MIXED)
    unknown = "Benchmark", "PhysicalCPUs", "VirtualMemory", "Guaranteed", "DefaultWallTime", "Estimated"
    assert not [name for name in unknown if name in published]


def test_each_environment_has_its_platforms_score_and_the_pool_has_the_mean():
    scores = {
        each["BenchmarkID"][0].split(":2119:")[1]: each["BenchmarkValue"] for each in entries(DESCRIBED, "Benchmark")
    }
    assert scores["condor:hep-spec06"] == ["11.0"]  # 10 cores at 12.3, and 13 at 10
    by_platform = {(name.split(":")[1], float(*value)) for name, value in scores.items() if name.count(":") == 3}
    assert by_platform == {(each.name, 12.3 if each.name == "debian12-x86_64" else 10) for each in DESCRIBED.platforms}
