"""Bans and revocations, as they apply to callers and to the jobs that they have left behind."""

import pytest
from twisted.internet.defer import Deferred, maybeDeferred

from gateway.config import Config, SecuritySettings
from gateway.encoding import decode, encode
from gateway.security import access
from gateway.security.trust import CertificateId
from tests.lab.pki import Holder

ADA = "/O=Lab/CN=Ada"


def result(coroutine):
    outcomes = []
    Deferred.fromCoroutine(coroutine).addBoth(outcomes.append)
    if hasattr(outcomes[0], "raiseException"):
        outcomes[0].raiseException()
    return outcomes[0]


class Site:
    """Ada has her certificate from an intermediate authority."""

    def __init__(self, folder):
        self.root = Holder.root()
        self.branch = self.root.authority("O=Lab,CN=Branch")
        self.ada = self.branch.person("O=Lab,CN=Ada")
        self.root_list = self.root.install(folder).with_suffix(".r0")
        self.branch_list = self.branch.install(folder).with_suffix(".r0")
        self.bans, self.mapfile = folder / "bans", folder / "grid-mapfile"
        self.bans.touch()
        self.mapfile.write_text(f'"{ADA}" ada\n')
        settings = SecuritySettings(ca_dir=folder, grid_mapfile=self.mapfile, ban_file=self.bans)
        self.access = access.Access(Config(security=settings))
        self.stored = encode(self.admit(self.ada).certificates)

    def admit(self, holder):
        result(self.access.reload())
        return result(self.access.admit(self.access.trust.identify(holder.proxy().chain)))

    def withdrawn(self, identity=ADA):
        result(self.access.reload())
        return self.access.withdrawn(identity, decode(self.stored, tuple[CertificateId, ...]))


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "deferToThread", maybeDeferred)
    return Site(tmp_path)


def test_a_caller_carries_the_certificates_that_can_be_revoked(site):
    assert site.admit(site.ada).certificates == (
        CertificateId("/O=Lab/CN=Branch", f"{site.ada.certificate.serial_number:X}"),
        CertificateId("/O=Lab/CN=Root", f"{site.branch.certificate.serial_number:X}"),
    )


def test_a_ban_withdraws_an_identity(site):
    site.bans.write_text(ADA)
    assert site.withdrawn() == f"{ADA} is banned from this site"


def test_revoking_a_certificate_or_its_intermediate_withdraws_it(site):
    site.root_list.write_bytes(site.root.crl(site.ada))
    assert site.withdrawn() == ""
    site.root_list.write_bytes(site.root.crl(site.branch))
    assert "/O=Lab/CN=Root has revoked" in site.withdrawn()
    site.branch_list.write_bytes(site.branch.crl(site.ada, days=-1))
    assert "/O=Lab/CN=Branch has revoked" in site.withdrawn()


def test_an_expired_list_or_an_unreadable_file_withdraws_nothing(site):
    site.branch_list.write_bytes(site.branch.crl(days=-1))
    site.root_list.write_text("damaged")
    assert site.withdrawn() == ""
    site.bans.unlink()
    assert site.withdrawn() == ""


def test_subscribers_are_called_once_the_new_rules_apply(site):
    seen = []
    site.access.subscribe(lambda: seen.append(site.access.withdrawn(ADA, ())))
    site.withdrawn()
    assert seen == []
    site.bans.write_text(ADA)
    site.withdrawn()
    assert seen == [f"{ADA} is banned from this site"]
