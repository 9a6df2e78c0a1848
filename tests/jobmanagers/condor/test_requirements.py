"""The rewrite and the plain terms, judged on the recorded pool."""

import classad2
import pytest

from infoprovider.model.platforms import release_clause
from jobmanagers.pool_view import PoolView
from tests.infoprovider.ads import MATLAB, recorded_summary, static, summary_of
from tests.jobmanagers.condor.recorded import HOME, Site, job

LINUX = HOME | {"linux-far"}
WINDOWS = {"winxp", "win10"}


def requiring(expression):
    return f"(condorsubmit=(requirements '{expression}'))"


@pytest.mark.parametrize(
    ("relations", "machines", "transfer"),
    [
        ("", HOME, "NO"),
        (requiring("Memory > 1"), LINUX, "IF_NEEDED"),
        (requiring('Arch == "aarch64"'), {"linux-arm"}, "IF_NEEDED"),
        (requiring('OpSys == "LINUX"'), LINUX, "IF_NEEDED"),
        (requiring('TARGET.opsys == "macOS"'), {"mac"}, "IF_NEEDED"),
        (requiring('OpSysAndVer == "macOS14"'), {"mac"}, "IF_NEEDED"),
        (requiring('OpSys == "LINUX" || OpSys == "macOS"'), LINUX | {"mac"}, "IF_NEEDED"),
        (requiring('"OpSys" != "Arch"'), LINUX, "IF_NEEDED"),
        ("(condorsubmit=(requirements true)(should_transfer_files no))", HOME, "NO"),
        ("(condorsubmit=(Should_Transfer_Files yes))", LINUX, "YES"),
        ("(condorsubmit=(transfer_input_files data))", HOME, "YES"),
        ("(condor_os=WINDOWS WINNT51)", WINDOWS, "IF_NEEDED"),
        ("(condor_os=OSX)", {"mac"}, "IF_NEEDED"),
        ("(condor_arch=arm64)", {"linux-arm"}, "IF_NEEDED"),
        (requiring('FileSystemDomain == "far.example"'), {"linux-far"}, "IF_NEEDED"),
        (requiring('filesystemdomain != "site.example"'), {"linux-far"}, "IF_NEEDED"),
        (requiring("TARGET.FileSystemDomain != FileSystemDomain"), {"linux-far"}, "IF_NEEDED"),
        (requiring("MY.FileSystemDomain == FileSystemDomain"), HOME, "IF_NEEDED"),
        ("(condor_arch=aarch64 X86_64)", LINUX | {"linux-arm"}, "IF_NEEDED"),
        ("(platform=linux)", LINUX, "IF_NEEDED"),
        ("(platform=arm64)", {"linux-arm"}, "IF_NEEDED"),
        ("(platform=Linux-aarch64)", {"linux-arm"}, "IF_NEEDED"),
        ("(platform=linux)(condor_arch=aarch64)", {"linux-arm"}, "IF_NEEDED"),
        ("(platform=linux)" + requiring('Arch == "aarch64"'), {"linux-arm"}, "IF_NEEDED"),
        ("(platform=windows macos)", WINDOWS | {"mac"}, "IF_NEEDED"),
        ("(platform=ubuntu)", {"linux-arm"}, "IF_NEEDED"),
        ("(platform=debian12)", {"linux-a", "linux-far"}, "IF_NEEDED"),
        ("(platform=debian12-amd64)", {"linux-a", "linux-far"}, "IF_NEEDED"),
        ("(platform=windowsxp-i386)", {"winxp"}, "IF_NEEDED"),
        ("(platform=linux macos)(software=MATLAB)", {"linux-a", "mac"}, "IF_NEEDED"),
        ('(platform=linux macos)(software="matlab>9.8,<9.10")', {"mac"}, "IF_NEEDED"),
        ("(gpus=1)", {"linux-big"}, "IF_NEEDED"),
        ("(cores=8)", {"linux-a"}, "NO"),
        ("(condorsubmit=(request_memory 32GB))", {"linux-big"}, "NO"),
        ("(whole_machine=yes)(platform=windows)", {"winxp"}, "IF_NEEDED"),
    ],
)
def test_a_request_matches_the_machines_that_it_means(relations, machines, transfer):
    site = Site()
    assert (site.machines(relations), site.plan(relations).transfer) == (machines, transfer)


def test_a_site_can_send_plain_requests_to_machines_unlike_its_head_node():
    site = Site(default_opsys=("macOS",), default_arch=("arm64",), default_filesystem_domain="*")
    assert (site.machines(""), site.plan("").transfer) == ({"mac"}, "IF_NEEDED")
    assert site.machines("(platform=linux)") == LINUX | {"linux-arm"}


def test_the_sites_clause_holds_whatever_the_request_says():
    site = Site(requirements='OpSys != "WINDOWS"')
    assert site.machines(requiring('OpSys == "WINDOWS" || OpSys == "WINNT51" || false')) == {"winxp"}
    assert site.machines("") == HOME


def test_a_published_name_means_the_same_while_the_pool_is_out_of_view():
    summary, site = recorded_summary(), Site()
    site.view = PoolView()
    for platform in summary.platforms:
        requirements = classad2.ExprTree(site.plan(f"(platform={platform.name})").requirements)
        matched = {
            each.platform.name
            for each in summary.classes
            if requirements.eval(classad2.ClassAd(), classad2.ClassAd(each.attributes)) is True
        }
        assert matched == {platform.name}
    assert release_clause('x1" || "') is None


@pytest.mark.parametrize(("installed", "suits"), [(9.5, True), (9.4, False), (10, True), ("9.10", True), (True, False)])
def test_a_version_may_be_advertised_as_a_number(installed, suits):
    site = Site(summary_of([static(MATLAB_VERSION=installed)], software=MATLAB))
    assert bool(site.admission.analyse(job('(software="matlab>=9.5")'))[1].suitable) is suits


def test_a_job_may_wait_for_a_time_to_come():
    assert Site().admission.analyse(job(requiring("CurrentTime > 4000000000")))[1].suitable


def test_a_job_that_waits_for_a_time_keeps_the_default_architecture():
    requirements = Site().plan(requiring('OpSys == "LINUX" && time() > 4000000000')).requirements
    assert 'TARGET.Arch == "X86_64"' in requirements
