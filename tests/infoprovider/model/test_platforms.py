import re

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infoprovider.model.platforms import arch_clause, identify, local_head_node, os_family_clause, release_clause
from infoprovider.support.quoting import classad_string, rsl_string

SPELLINGS = [
    ({"OpSys": "LINUX", "Arch": "INTEL"}, "linux-unversioned-i386", "Linux"),
    ({"OpSys": "LINUX", "OpSysAndVer": "LINUX0", "Arch": "ppc64le"}, "linux-unversioned-ppc64le", "Linux"),
    ({"OpSys": "LINUX", "OpSysAndVer": "AlmaLinux9", "Arch": "aarch64"}, "almalinux9-arm64", "AlmaLinux 9"),
    ({"OpSys": "LINUX", "OpSysAndVer": "DEBIAN13", "Arch": "X86_64"}, "debian13-x86_64", "Debian 13"),
    ({"OpSys": "LINUX", "OpSysName": "Debian", "OpSysMajorVer": 13, "Arch": "X86_64"}, "debian13-x86_64", "Debian 13"),
    ({"OpSys": "OSX", "Arch": "PPC"}, "macos-unversioned-ppc", "macOS"),
    ({"OpSys": "OSX", "OpSysMajorVer": 15, "Arch": "X86_64"}, "macos10.15-x86_64", "macOS 10.15"),
    ({"OpSys": "OSX", "OpSysMajorVer": 16, "Arch": "X86_64"}, "macos11-x86_64", "macOS 11"),
    ({"OpSys": "macOS", "OpSysMajorVer": 10, "OpSysVer": 1015, "Arch": "X86_64"}, "macos10.15-x86_64", "macOS 10.15"),
    ({"OpSys": "macOS", "OpSysMajorVer": 15, "Arch": "arm64"}, "macos15-arm64", "macOS 15"),
    ({"OpSys": "macOS", "OpSysMajorVer": 14.0, "Arch": "arm64"}, "macos14-arm64", "macOS 14"),
    ({"OpSys": "macOS", "Arch": "arm64"}, "macos-unversioned-arm64", "macOS"),
    ({"OpSys": "WINNT51", "Arch": "INTEL"}, "windowsxp-i386", "Windows XP"),
    ({"OpSys": "WINDOWS", "OpSysMajorVer": 501, "Arch": "INTEL"}, "windowsxp-i386", "Windows XP"),
    ({"OpSys": "WINDOWS", "OpSysMajorVer": 603, "Arch": "X86_64"}, "windows8.1-x86_64", "Windows 8.1"),
    ({"OpSys": "WINDOWS", "OpSysMajorVer": 1000, "Arch": "X86_64"}, "windows10-x86_64", "Windows 10"),
    ({"OpSys": "FREEBSD", "OpSysMajorVer": 13, "Arch": "X86_64"}, "freebsd-13-x86_64", "Freebsd 13"),
    ({}, "unknown-unversioned-unknown", "Unknown"),
]


def satisfies(ad, clause):
    return classad2.ExprTree(clause).eval(classad2.ClassAd(ad)) is True


@pytest.mark.parametrize(("ad", "name", "title"), SPELLINGS)
def test_old_and_new_spellings_give_one_name(ad, name, title):
    platform, _ = identify(ad)
    assert (platform.name, platform.title) == (name, title)


@pytest.mark.parametrize(("ad", "name", "title"), SPELLINGS)
def test_a_clause_selects_its_own_machine_and_no_other_platform(ad, name, title):
    _, clause = identify(ad)
    assert {other_name for other, other_name, _ in SPELLINGS if satisfies(other, clause)} == {name}
    assert re.search(r"\bOpSys\b.*\bArch\b", clause), "or condor_submit adds the head node's own"


@pytest.mark.parametrize("family", ["linux", "macos", "windows", "freebsd"])
def test_a_family_clause_selects_every_spelling_of_the_family(family):
    for ad, _, _ in SPELLINGS:
        assert satisfies(ad, os_family_clause(family)) == (identify(ad)[0].os_family == family)


@pytest.mark.parametrize("arch", ["x86_64", "i386", "arm64", "ppc64le"])
def test_an_architecture_clause_selects_every_spelling_of_it(arch):
    for ad, _, _ in SPELLINGS:
        assert satisfies(ad, arch_clause(arch)) == (identify(ad)[0].arch == arch)


@pytest.mark.parametrize("release", ["macos10.9", "macos10.15", "macos11", "macos15"])
def test_a_macs_release_is_known_by_name_however_its_htcondor_numbers_it(release):
    ads = [ad for ad, _, _ in SPELLINGS] + [{"OpSys": "OSX", "OpSysMajorVer": 9}]
    clause = release_clause(release)
    assert [ad for ad in ads if satisfies(ad, clause)] == [ad for ad in ads if identify(ad)[0].release == release]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(TEXT)
def test_any_text_comes_back_from_a_classad_literal(text):
    assert classad2.ExprTree(classad_string(text)).eval() == text


@given(st.fixed_dictionaries({"OpSys": st.sampled_from(["LINUX", "OSX"]) | TEXT, "OpSysAndVer": TEXT, "Arch": TEXT}))
def test_any_machine_gets_a_typeable_name_and_satisfies_its_clause(ad):
    platform, clause = identify(ad)
    assert re.fullmatch(r"[a-z0-9_.-]+", platform.name)
    assert satisfies(ad, clause)


def test_a_quote_cannot_end_an_rsl_literal():
    assert rsl_string("it's") == "'it''s'"


def test_the_head_node_is_described_without_htcondor_in_its_spellings():
    head = local_head_node()
    assert (head.opsys, head.platform.os_family) == ("LINUX", "linux")
    assert satisfies({"Arch": head.arch}, arch_clause(head.platform.arch))
    assert head.cores >= 1
    assert head.memory_mib > 100
