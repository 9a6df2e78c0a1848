"""The GLUE 2.0 LDIF, loaded into a real LDAP server."""

from tests.infoprovider.formats.test_formats import MIXED, every_summary, glue_truth, text, truth
from tests.peers.slapd import Slapd


@every_summary
def test_slapd_loads_the_ldif_and_agrees_with_the_model(summary, start):
    slapd = start(Slapd())
    slapd.load(text("glue2-ldif", summary).encode())
    environments = slapd.search("(&(objectClass=GLUE2ExecutionEnvironment)(GLUE2EntityOtherInfo=*))")
    names = "EntityOtherInfo", "ExecutionEnvironmentTotalInstances", "ExecutionEnvironmentLogicalCPUs"
    shares = slapd.search("(GLUE2ComputingShareFreeSlots=*)")
    assert truth(summary) == glue_truth(
        [[each[name] for name in names] for each in environments],
        [
            [each["EntityOtherInfo"], each["ComputingShareFreeSlots"], each.get("ComputingShareMappingQueue", "")]
            for each in shares
        ],
    )
    packages = slapd.search("(GLUE2ApplicationEnvironmentAppName=matlab)")
    versions = [each["ApplicationEnvironmentAppVersion"][0] for each in packages]
    software = [each for platform in summary.platforms for each in platform.software]
    assert sorted(versions) == sorted(each.version for each in software if each.name == "matlab")


def test_ldapsearch_finds_the_windows_environment_and_its_recipe(start):
    slapd = start(Slapd())
    slapd.load(text("glue2-ldif", MIXED).encode())
    (xp,) = slapd.search("(&(GLUE2ExecutionEnvironmentOSFamily=windows)(GLUE2ExecutionEnvironmentPlatform=i386))")
    assert (xp["ExecutionEnvironmentOSName"], xp["ExecutionEnvironmentMainMemorySize"]) == (["windowsxp"], ["1024"])
    assert f"RSL={MIXED.platforms[-1].recipe}" in xp["EntityOtherInfo"]
