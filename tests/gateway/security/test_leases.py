"""Pool accounts: who gets which, and when one may pass to someone else."""

import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.checks import mappings, permissions
from gateway.security import gridmapdir
from gateway.security.principal import Principal, TokenClaims
from jobmanagers.faults import JobError
from tests.lab.access import result

ADA = "%2fo%3dlab%2fcn%3dada"


@pytest.fixture
def site(vo_site):
    for name in ("lab001", "lab002", "labpilot01", "laboratory"):
        (vo_site.gridmapdir / name).touch()
    vo_site.voms_mapfile.write_text('"/lab/Role=pilot" .labpilot\n"/lab/*" .lab\n')
    return vo_site


def leases(site):
    return {each.name: sorted(each.leases) for each in gridmapdir.read_accounts(site.gridmapdir) if each.leases}


def bearer(site, subject):
    claims = TokenClaims(site.issuer, subject)
    return result(site.access.admit(Principal(claims.identity, token=claims))).account.name


def test_each_identity_keeps_an_account_of_its_own_until_the_pool_is_full(site):
    assert [site.account(person, "/lab") for person in (site.ada, site.ben, site.ada)] == ["lab001", "lab002", "lab001"]
    assert leases(site)["lab001"] == [ADA]
    assert "the pool .lab has no free account" in site.refusal(site.vo.proxy(site.root.person("O=Lab,CN=Cy"), "/lab"))


def test_one_identity_has_an_account_in_each_of_its_pools(site):
    for _ in range(2):
        assert (site.account(site.ada, "/lab"), site.account(site.ada, "/lab/Role=pilot")) == ("lab001", "labpilot01")
    assert leases(site) == {"lab001": [ADA], "labpilot01": [f"{ADA}:labpilot01"]}


def test_the_grid_mapfile_may_name_a_pool(site):
    site.grid_mapfile.write_text('"/O=Lab/CN=Ada" .labpilot')
    assert site.admit(site.ada.proxy()).account.name == "labpilot01"


def test_a_pool_in_the_grid_mapfile_yields_to_a_role_and_gives_its_vo_but_not_the_head_node(site):
    site.grid_mapfile.write_text('"/O=Lab/CN=Ada" .lab')
    proxies = site.vo.proxy(site.ada, "/lab/Role=pilot", "/lab"), site.vo.proxy(site.ada, "/lab"), site.ada.proxy()
    assert [(caller.account.name, caller.vo, caller.is_named) for caller in map(site.admit, proxies)] == [
        ("labpilot01", "lab", False),
        ("lab001", "lab", False),
        ("lab001", "lab", False),
    ]


@pytest.mark.parametrize("lines", ["", '"/lab/*" .lab\n"/other/*" .lab', '"/l*" .lab'])
def test_a_pool_that_is_not_one_vos_gives_only_the_vo_that_is_verified(site, lines):
    site.grid_mapfile.write_text('"/O=Lab/CN=Ada" .lab')
    site.voms_mapfile.write_text(lines)
    assert (site.admit(site.ada.proxy()).vo, site.admit(site.vo.proxy(site.ada, "/lab")).vo) == (None, "lab")


@pytest.mark.parametrize(
    ("subject", "lease"),
    [
        ("O=Lab,CN=Ada", ADA),
        ("O=Lab,CN=Ada", f"{ADA}:users:staff"),
        ("O=Lab,CN=Ada", ADA.replace("%2f", "%2F")),
        ("O=Lab,CN=Ada K.,emailAddress=a@b", f"{ADA}%20k%2e%2femail%3da%40b"),
        ("O=Lab,CN=Émile", "%2fo%3dlab%2fcn%3d%5cxc3%5cx89mile"),
    ],
)
def test_an_existing_lease_is_used_and_marked_as_used(site, subject, lease):
    os.link(site.gridmapdir / "lab002", site.gridmapdir / lease)
    os.utime(site.gridmapdir / lease, (0, 0))
    assert site.account(site.root.person(subject), "/lab") == "lab002"
    assert leases(site) == {"lab002": [lease]}
    assert (site.gridmapdir / lease).stat().st_mtime > 0


def test_token_subjects_get_accounts_of_their_own_whatever_their_case_or_length(site):
    for number in range(3, 7):
        (site.gridmapdir / f"lab00{number}").touch()
    subjects = ["ada", "Ada", "../a:b", "x" * 300 + "1", "x" * 300 + "2"]
    accounts = [bearer(site, subject) for subject in subjects]
    result(site.access.reload())
    assert len(set(accounts)) == len(subjects)
    assert [bearer(site, subject) for subject in subjects] == accounts


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=12))
def test_a_leases_name_is_a_plain_file_name_that_shows_its_holder(subject):
    name = gridmapdir.lease_name(f"https://i,{subject}")
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789%")
    assert gridmapdir.holder_of(name) == f"https://i,{subject}"


def test_an_account_that_a_rule_names_is_not_leased(site):
    site.grid_mapfile.write_text('"/O=Lab/CN=Ben" lab001')
    assert site.account(site.ada, "/lab") == "lab002"


def test_a_job_in_an_account_that_a_rule_names_gives_its_owner_no_lease(site):
    site.voms_mapfile.write_text('"/lab/Role=prod" lab002\n"/lab/*" .lab\n')
    assert site.submit(site.vo.proxy(site.ada, "/lab/Role=prod")) == "lab002"
    result(site.access.keep_leases())
    assert leases(site) == {}
    assert site.account(site.ada, "/lab") == "lab001"


def test_a_lease_does_not_give_an_account_that_a_rule_has_named_since(site):
    assert site.account(site.ada, "/lab") == "lab001"
    site.voms_mapfile.write_text('"/lab/Role=prod" lab001\n"/lab/*" .lab\n')
    assert site.account(site.ada, "/lab") == "lab002"


def test_an_account_that_another_host_takes_at_the_same_moment_is_given_up(site, monkeypatch):
    link = os.link

    def raced(account, lease):
        if account.name == "lab001":
            link(account, account.with_name("%2fcn%3dother"))
        link(account, lease)

    monkeypatch.setattr(os, "link", raced)
    assert site.account(site.ada, "/lab") == "lab002"
    assert leases(site) == {"lab001": ["%2fcn%3dother"], "lab002": [ADA]}


def test_a_removed_lease_passes_to_nobody_else_while_its_jobs_remain(site):
    assert site.submit(site.vo.proxy(site.ada, "/lab")) == "lab001"
    (site.gridmapdir / ADA).unlink()
    assert site.account(site.ben, "/lab") == "lab002"
    with pytest.raises(JobError, match="no free account"):
        bearer(site, "cy")
    os.link(site.gridmapdir / "lab001", lease := site.gridmapdir / gridmapdir.lease_name(f"{site.issuer},cy"))
    with pytest.raises(JobError, match="still has someone else's jobs"):
        bearer(site, "cy")
    lease.unlink()
    site.jobs.clear()
    assert bearer(site, "cy") == "lab001"


def test_a_removed_lease_comes_back_to_the_account_that_has_its_jobs(site):
    site.account(site.ben, "/lab")
    assert site.submit(site.vo.proxy(site.ada, "/lab")) == "lab002"
    for lease in site.gridmapdir.glob("%*"):
        lease.unlink()
    assert site.account(site.ada, "/lab") == "lab002"
    (site.gridmapdir / ADA).unlink()
    result(site.access.keep_leases())
    assert leases(site) == {"lab002": [ADA]}


def test_only_a_lease_that_is_idle_and_has_no_jobs_is_freed(site):
    def free(unused_since):
        freed = result(site.access.leases.free(site.gridmapdir, ["lab001", "lab002"], unused_since))
        return [(lease.account, lease.holder) for lease in freed]

    site.submit(site.vo.proxy(site.ada, "/lab"))
    site.account(site.ben, "/lab")
    assert free(time.time() - 60) == []
    assert free(time.time() + 1) == [("lab002", "/o=lab/cn=ben")]
    assert bearer(site, "cy") == "lab002"


def test_a_gridmapdir_that_cannot_be_used_is_a_refusal_for_the_admin_to_fix(site):
    site.gridmapdir.rename(site.folder / "moved")
    assert "must fix the gridmapdir" in site.refusal(site.vo.proxy(site.ada, "/lab"))


def test_check_finds_a_line_of_a_ban_file_that_misspells_the_holder_of_a_lease(site):
    site.account(site.ada, "/lab")
    site.ban_file.write_text("/O=Lab/CN=Ada/CN=123456789\n/O=Lab/CN=Ada lab001\n/O=Lab/CN=Ada\n/O=Lab/CN=Stranger\n")
    first, second = map(str, mappings.bans(site.config()))
    assert "line 1: this is the name of a proxy" in first
    assert "line 2: an account follows the name" in second


def test_check_says_once_that_the_gridmapdir_is_a_file(site):
    config = site.config(gridmapdir=site.ban_file)
    config.gateway = replace(config.gateway, listen="127.0.0.1")  # or root's check would stop at gateway.user
    (finding,) = mappings.pools(config)
    assert "Not a directory" in finding.text
    assert str(site.ban_file) not in str(list(permissions.permissions(config)))
