import random
import time
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.security.proxies import UNREADABLE
from gateway.security.trust import Trust
from jobmanagers.faults import Cause, JobError
from tests.lab.pki import INDEPENDENT, LIMITED, UNKNOWN, Holder, key_for
from tests.lab.user import openssl

ADA = "O=Lab,CN=Ada"


@pytest.fixture(scope="module")
def root():
    return Holder.root(days=(-9, 9))


@pytest.fixture
def trust(root, tmp_path):
    root.install(tmp_path)
    return Trust(tmp_path)


def refusal(trust, chain):
    with pytest.raises(JobError) as error:
        trust.identify(chain)
    assert error.value.fault.cause is Cause.NOT_AUTHORISED
    return str(error.value)


def test_a_person_is_the_same_behind_any_number_of_proxies(root, trust):
    ada = root.person(ADA)
    for holder in (ada, ada.proxy(), ada.proxy(path_length=1).proxy(), ada.proxy().proxy().proxy()):
        identity = trust.identify((*holder.chain, root.certificate))
        assert (identity.subject, identity.chain, identity.limited) == ("/O=Lab/CN=Ada", holder.chain, False)


def test_a_limited_proxy_limits_all_that_are_made_from_it(root, trust):
    limited = root.person(ADA).proxy(LIMITED)
    assert trust.identify(limited.chain).limited
    assert trust.identify(limited.proxy().chain).limited


def test_an_intermediate_that_is_not_installed_stays_in_the_chain_so_that_its_users_can_delegate(root, trust):
    proxy = root.authority("O=Lab,CN=Branch").person(ADA).proxy()
    assert trust.identify((proxy.proxy().certificate, *trust.identify(proxy.chain).chain)).subject == "/O=Lab/CN=Ada"


FAULTS = {
    "expired person": (lambda root: root.person(ADA, days=(-2, -1)).proxy(), "Ada: certificate has expired"),
    "expired proxy": (lambda root: root.person(ADA).proxy(days=(-2, -1)), "CN=1: certificate has expired"),
    "early person": (lambda root: root.person(ADA, days=(1, 2)).proxy(), "Ada: certificate is not yet valid"),
    "early proxy": (lambda root: root.person(ADA).proxy(days=(1, 2)), "CN=1: certificate is not yet valid"),
    "other authority": (lambda _: Holder.root("O=Lab,CN=Other").person(ADA), "unable to get local issuer"),
    "forged authority": (lambda _: Holder.root(key=key_for("forger")).person(ADA), "signature failure"),
    "self-signed": (lambda _: Holder.root(ADA), "self-signed"),
    "the authority": (lambda root: root, "is an authority"),
    "proxy of the authority": (lambda root: root.proxy(), "invalid non-CA certificate"),
    "outside the policy": (lambda root: root.person("O=Else,CN=Ada"), "does not let it sign /O=Else/CN=Ada"),
    "outside by an intermediate": (lambda root: root.authority("O=Lab,CN=B").person("O=Else"), "signing policy"),
    "another's name": (lambda root: root.person("O=Lab,CN=Eve").proxy(subject=f"{ADA},CN=1"), "proxy subject name"),
    "two more names": (lambda root: root.person(ADA).proxy(subject=f"{ADA},CN=1,CN=2"), "proxy subject name"),
    "person by a person": (lambda root: root.person("O=Lab,CN=Eve").person(ADA), "invalid CA certificate"),
    "legacy proxy": (lambda root: root.person(ADA).person(f"{ADA},CN=proxy"), "before RFC 3820"),
    "person by a proxy": (lambda root: root.person("O=Lab,CN=Eve").proxy().person(ADA), "invalid CA certificate"),
    "path too long": (lambda root: root.person(ADA).proxy(path_length=0).proxy(), "proxy path length"),
    "independent": (lambda root: root.person(ADA).proxy(INDEPENDENT), "policy 1.3.6.1.5.5.7.21.2"),
    "below an independent": (lambda root: root.person(ADA).proxy(INDEPENDENT).proxy(), "does not speak for"),
    "unknown policy": (lambda root: root.person(ADA).proxy(UNKNOWN), "policy 1.2.3.4"),
    "short key": (lambda root: root.person(ADA).proxy(key=key_for("short", 1024)), "a key of 1024 bits"),
    "slash in a name": (lambda root: root.person("O=Lab/CN=Ada"), "looks like two parts"),
    "plus in a name": (lambda root: root.person("O=Lab,CN=Ada\\+UID=a"), "looks like two parts"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_chain_is_refused_with_the_reason(root, trust, fault):
    make, reason = FAULTS[fault]
    assert reason in refusal(trust, make(root).chain)


def test_a_signature_that_can_be_forged_is_refused(root, trust, tmp_path):
    signer, ada = (holder.as_user(tmp_path, tmp_path).cert for holder in (root, root.person(ADA)))
    pem = openssl("req", "-x509", "-key", ada, "-subj", "/O=Lab/CN=Ada", "-CA", signer, "-config", "/dev/null", "-sha1")
    assert "signed with sha1" in refusal(trust, (x509.load_pem_x509_certificate(pem.encode()),))


def test_a_host_may_have_a_slash_in_its_name(root, trust):
    assert trust.identify(root.person("O=Lab,CN=host/ce.example.org").chain).subject == "/O=Lab/CN=host/ce.example.org"


def test_a_known_caller_is_refused_once_the_revocation_list_expires(root, tmp_path, monkeypatch):
    root.install(tmp_path).with_suffix(".r0").write_bytes(root.crl(days=0.5))
    trust, ada, later = Trust(tmp_path), root.person(ADA), time.time() + 13 * 3600
    trust.identify(ada.chain)
    monkeypatch.setattr(time, "time", lambda: later)
    assert "run fetch-crl" in refusal(trust, ada.chain)


def test_a_file_server_must_be_the_host_that_was_meant(root, trust):
    server = root.person("O=Lab,CN=files", extensions=[x509.SubjectAlternativeName([x509.DNSName("files.example")])])
    trust.check_server(server.chain, "files.example")
    for chain, host in (
        (server.chain, "other.example"),
        (server.chain, "::1"),
        (server.proxy().chain, "files.example"),
    ):
        with pytest.raises(JobError):
            trust.check_server(chain, host)


@pytest.mark.filterwarnings("ignore")
def test_a_chain_with_any_byte_changed_is_refused_with_a_reason(root, trust):
    chain, dice, tried = root.person(ADA).proxy().chain, random.Random(1), 0
    for index, certificate in enumerate(chain):
        der = certificate.public_bytes(Encoding.DER)
        for position in range(len(der)):
            changed = der[:position] + bytes([der[position] ^ dice.randrange(1, 256)]) + der[position + 1 :]
            damaged = None
            with suppress(*UNREADABLE):
                damaged = x509.load_der_x509_certificate(changed)
            if damaged:
                tried += bool(refusal(trust, (*chain[:index], damaged, *chain[index + 1 :])))
    assert tried > 1000


def test_a_web_certificate_needs_only_the_systems_trust_even_if_the_grid_has_its_root(root, tmp_path, monkeypatch):
    names = [x509.SubjectAlternativeName([x509.DNSName("files.example")])]
    server, revoked = (root.person("CN=files.example", extensions=names) for _ in range(2))
    path = root.install(tmp_path)
    path.with_suffix(".r0").write_bytes(root.crl(revoked, days=-1))
    with pytest.raises(JobError, match="signing policy"):
        Trust(tmp_path).check_server(server.chain, "files.example")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    trust = Trust(tmp_path)
    trust.check_server(server.chain, "files.example")
    assert "signing policy" in refusal(trust, server.chain)
    with pytest.raises(JobError, match="not for other"):
        trust.check_server(server.chain, "other.example")
    with pytest.raises(JobError, match="is revoked"):
        trust.check_server(revoked.chain, "files.example")
