"""Which VOMS attributes count, and what the voms-mapfile and the bans make of them."""

import random
import time
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from gateway.config import ConfigError
from gateway.security import fqans, voms
from gateway.security.principal import Principal
from jobmanagers.faults import JobError
from tests.lab.access import result
from tests.lab.pki import Holder, key_for
from tests.lab.voms import Vo, der, extension, proxy_extension, targets

MEMBER, PILOT = "/lab/Role=NULL/Capability=NULL", "/lab/Role=pilot/Capability=NULL"
ADA = "/O=Lab/CN=Ada"


@pytest.fixture
def site(vo_site):
    return vo_site


def test_a_caller_has_the_vo_and_the_long_fqans_of_their_proxy(site):
    caller = site.admit(site.vo.proxy(site.ada, "/lab/Role=pilot", "/lab", MEMBER).proxy().proxy())
    assert (caller.identity, caller.account.name, caller.vo, caller.fqans) == (ADA, "pilot", "lab", (PILOT, MEMBER))


@pytest.mark.parametrize(
    ("fqan", "terms", "reason"),
    [
        ("/lab", {"seconds": (-7200, -400)}, "they expired at"),
        ("/lab", {"seconds": (400, 7200)}, "not valid before"),
        ("/lab", {"key": key_for("forger")}, "signature is false"),
        ("/lab", {"hash": hashes.SHA224}, "weak or unknown algorithm"),
        ("/lab", {"extensions": [targets("other.example")]}, "meant only for 'other.example'"),
        ("/lab", {"extensions": [extension("1.2.3", der(5), critical=True)]}, "critical extension 1.2.3"),
        ("/laboratory", {}, "belongs to another VO"),
        ("/lab/a\nb", {}, "is not an FQAN"),
        ("/lab/a,/cms", {}, "is not an FQAN"),
        ("/lab/Role=pilot", {"vo": "unknown"}, "does not know that server"),
        ("/LAB", {"vo": "LAB"}, "does not know that server"),
        ("/lab", {"vo": "../vomsdir/lab"}, "does not know that server"),
    ],
)
def test_faulty_attributes_of_a_known_vo_refuse_even_someone_in_the_grid_mapfile(site, fqan, terms, reason):
    site.grid_mapfile.write_text(f'"{ADA}" ada')
    proxy = site.vo.proxy(site.ada, fqan, **terms)
    assert reason in site.refusal(proxy)
    with pytest.raises(JobError, match=reason):
        site.access.check_delegated(proxy.proxy().chain)


def test_attributes_may_name_this_host_and_clocks_may_differ_a_little(site):
    assert site.admit(site.vo.proxy(site.ada, "/lab", seconds=(200, 900), extensions=[targets("CE.example")])).vo


def test_attributes_are_of_no_use_in_anothers_proxy(site):
    stolen = proxy_extension(site.vo.certificate(site.ada, PILOT))
    site.admit(site.ada.proxy(extensions=[stolen]))
    for thief in (site.ben, site.root.person("O=Lab,CN=Ada")):
        assert "another certificate" in site.refusal(thief.proxy(extensions=[stolen]))


def test_the_signer_must_be_listed_trusted_and_not_revoked(site):
    other = Vo(site.root, host="other.example")
    other.host = site.vo.host
    assert "which is not in lab/voms.lab.example.lsc" in site.refusal(other.proxy(site.ada, "/lab"))
    assert "not trusted" in site.refusal(Vo(Holder.root(key=key_for("forger"))).proxy(site.ada, "/lab"))
    good = site.vo.proxy(site.ada, "/lab")
    site.admit(good)
    site.crl.write_bytes(site.root.crl(site.vo.server))
    assert "is revoked" in site.refusal(good)


def test_attributes_expire_although_they_were_verified_before(site, monkeypatch):
    identity, now = site.access.trust.identify(site.vo.proxy(site.ada, "/lab", seconds=(0, 60)).chain), time.time()
    assert site.access.principal(identity).fqans == (MEMBER,)
    monkeypatch.setattr(time, "time", lambda: now + 61 + voms.LEEWAY_SECONDS)
    with pytest.raises(JobError, match="they expired at"):
        site.access.principal(identity)


def test_attributes_of_an_unknown_vo_are_ignored(site):
    site.voms_mapfile.write_text('"/*" anyone')
    proxy = Vo(site.root, "cms").proxy(site.ada, "/cms")
    assert "no attributes of a VO that the site knows" in site.refusal(proxy)
    site.grid_mapfile.write_text(f'"{ADA}" ada')
    assert (site.admit(proxy).vo, site.admit(proxy).fqans) == (None, ())
    site.access.check_delegated(proxy.chain)


def test_only_the_newest_attributes_of_a_chain_count(site):
    assert site.admit(site.vo.proxy(site.vo.proxy(site.ada, PILOT), MEMBER)).fqans == (MEMBER,)


def test_the_first_fqan_that_is_mapped_decides_and_its_vo_is_charged(site):
    other = Vo(site.root, "other")
    other.install(site.folder / "vomsdir")
    both = proxy_extension(other.certificate(site.ada, "/other"), site.vo.certificate(site.ada, MEMBER, PILOT))
    caller = site.admit(site.ada.proxy(extensions=[both]))
    assert (caller.account.name, caller.vo, caller.fqans[:2]) == ("member", "lab", (MEMBER, PILOT))


def test_the_grid_mapfile_comes_before_the_voms_mapfile(site):
    site.grid_mapfile.write_text(f'"{ADA}" ada')
    caller = site.admit(site.vo.proxy(site.ada, PILOT))
    assert (caller.account.name, caller.vo, caller.is_named) == ("ada", "lab", True)


def test_no_damage_to_attributes_gains_anything_or_raises_anything_else(site):
    good, chance = proxy_extension(site.vo.certificate(site.ada, MEMBER)), random.Random(16)
    for _ in range(300):
        at = chance.randrange(len(good.value))
        damaged = good.value[:at] + chance.choice([b"", bytes([good.value[at] ^ 1 << chance.randrange(8)])])
        value = damaged + good.value[at + 1 :]
        proxy = site.ada.proxy(extensions=[x509.UnrecognizedExtension(good.oid, value)])
        with pytest.raises(JobError):
            site.access.check(site.access.principal(site.access.trust.identify(proxy.chain)))


def test_a_site_that_only_upgrades_lets_nobody_new_in(site):
    site.grid_mapfile.write_text(f'"{ADA}" .lab\n"/lab/*" member\n')
    (site.gridmapdir / "lab001").touch()
    result(site.access.reconfigure(site.config(voms_mapfile=None, gridmapdir=None)))
    assert "not in this site's grid-mapfile" in site.refusal(site.vo.proxy(site.ada, MEMBER))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("/lab", [MEMBER]),
        ("/lab/Role=NULL", [MEMBER]),
        ("/lab/Role=pilot", [PILOT]),
        ("/lab/Role=pilot/*", [PILOT]),
        (PILOT, [PILOT]),
        ("/lab/*", [MEMBER, PILOT, "/lab/a/Role=pilot/Capability=NULL"]),
        ("/lab/?/Role=*", ["/lab/a/Role=pilot/Capability=NULL"]),
        ("/LAB/*", []),
    ],
)
def test_a_pattern_matches_either_form_of_an_fqan(pattern, expected):
    held = [MEMBER, PILOT, "/lab/a/Role=pilot/Capability=NULL", "/labs/Role=NULL/Capability=NULL"]
    assert fqans.is_pattern(pattern)
    assert [fqan for fqan in held if fqans.matches(pattern, fqan)] == expected


def test_files_are_read_as_people_save_them(site):
    site.voms_mapfile.write_text('\ufeff# lab\r\n\r\n"/lab/Role=pilot"\r\n /lab/*\tmember # all\r\n')
    entry = '"/O=Lab/CN=voms.lab.example" \r\n\r\n /O=Lab/CN=Root'
    site.lsc.write_text(f"\ufeff/O=Lab/CN=old\r\n/O=Lab/CN=Root\r\n------ NEXT CHAIN ------\r\n{entry}")
    assert site.account(site.ada, PILOT) == "member"
    (problem,) = site.access.rules.warnings()
    assert "voms_mapfile, line 3" in problem


def test_one_file_may_hold_subjects_and_fqans_and_a_default_file_comes_last(site):
    site.grid_mapfile.write_text('"/O=Lab/CN=Ben" ben\n"/lab" own\n')
    result(site.access.reconfigure(site.config(voms_mapfile=site.grid_mapfile, voms_mapfile_default=site.voms_mapfile)))
    accounts = site.account(site.ben, MEMBER), site.account(site.ada, MEMBER), site.account(site.ada, PILOT, MEMBER)
    assert (accounts, site.access.rules.warnings()) == (("ben", "own", "pilot"), [])


def test_an_lsc_file_may_go_on_to_the_authority_but_must_start_with_the_signer(site):
    site.lsc.write_text(site.lsc.read_text() + "/O=Lab/CN=Root\n" * 2)
    assert site.account(site.ada, PILOT) == "pilot"
    site.lsc.write_text("/O=Lab/CN=Root\n" * 2 + site.lsc.read_text())
    assert "which is not in" in site.refusal(site.vo.proxy(site.ada, PILOT))


def test_a_damaged_lsc_file_refuses_its_vo_and_is_named(site):
    site.lsc.write_text("/O=Lab/CN=voms.lab.example\n")
    assert "which is not in" in site.refusal(site.vo.proxy(site.ada, MEMBER))
    assert "two lines for each certificate" in site.access.rules.warnings()[0]


@pytest.mark.parametrize("file", ["ban_file", "voms_ban_file"])
def test_a_ban_of_any_fqan_refuses_its_holder_and_withdraws_their_jobs(site, file):
    site.grid_mapfile.write_text(f'"{ADA}" ada')
    getattr(site, file).write_text('"/lab/Role=pilot/*"\n')
    proxy = site.vo.proxy(site.ada, MEMBER, PILOT)
    assert f"{PILOT}, an attribute of {ADA}, is banned" in site.refusal(proxy)
    assert site.access.withdrawal_reason(Principal(ADA, fqans=(PILOT,)))
    with pytest.raises(JobError, match="is banned"):
        site.access.check_delegated(proxy.chain)
    assert site.account(site.ada, MEMBER) == "ada"


def test_an_owner_without_the_role_may_read_their_jobs_while_the_site_admits_that_role(site):
    def owner(person):
        return result(site.access.admit_owner(site.identify(person.proxy())))

    site.submit(site.vo.proxy(site.ada, PILOT))
    assert owner(site.ada).identity == ADA
    assert "not in this site's grid-mapfile" in site.refusal(site.ada.proxy())
    for person, ban, lines in [
        (site.ben, "", None),
        (site.ada, ADA, None),
        (site.ada, PILOT, None),
        (site.ada, "", ""),
    ]:
        site.ban_file.write_text(ban)
        if lines is not None:
            site.voms_mapfile.write_text(lines)
        with pytest.raises(JobError):
            owner(person)


def test_a_job_keeps_its_account_for_an_owner_who_is_still_in_its_vo(site):
    member = site.admit(site.vo.proxy(site.ada, MEMBER))
    with pytest.raises(JobError, match="may not use the account pilot"):
        result(site.access.in_account(member, "pilot", member.principal))
    pilot = site.admit(site.vo.proxy(site.ada, PILOT)).principal
    again = result(site.access.in_account(replace(member, address="::1"), "pilot", pilot))
    assert (again.account.name, again.fqans, again.address, again.lacks_role) == ("pilot", (PILOT,), "::1", True)

    other = Vo(site.root, "other")
    other.install(site.folder / "vomsdir")
    site.voms_mapfile.write_text(site.voms_mapfile.read_text() + '"/other" other')
    with pytest.raises(JobError, match="may not use the account pilot"):
        result(site.access.in_account(site.admit(other.proxy(site.ada, "/other")), "pilot", pilot))


@pytest.mark.parametrize("setting", ["voms_dir", "voms_mapfile", "voms_ban_file", "grid_mapfile", "ca_dir"])
def test_bad_new_settings_are_refused_and_the_old_rules_stay(site, setting):
    with pytest.raises(ConfigError, match="missing: No such file"):
        result(site.access.reconfigure(site.config(**{setting: site.folder / "missing"})))
    assert site.account(site.ada, PILOT) == "pilot"
