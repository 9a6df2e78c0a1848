"""Bans and revocations, as they apply to callers and to the jobs that they have left behind."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from twisted.internet.defer import maybeDeferred

from gateway.config import Config, ConfigError
from gateway.model.encoding import decode, encode
from gateway.security import access
from gateway.security.principal import Principal
from gateway.security.trust import CertificateId
from gateway.settings.security import IssuerSettings, SecuritySettings, TokenSettings
from jobmanagers.faults import JobError
from tests.lab.access import Jobs, result
from tests.lab.pki import Holder
from tests.lab.user import openssl

ADA = "/O=Lab/CN=Ada"
ISSUER = "https://issuer.example/vo/"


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
        security = SecuritySettings(ca_dir=folder, grid_mapfile=self.mapfile, ban_file=self.bans)
        tokens = TokenSettings((IssuerSettings(ISSUER, account="pilot"),))
        self.config = Config(security=security, tokens=tokens)
        self.access = access.Access(self.config, Jobs())
        self.stored = encode(self.admit(self.ada).certificates)

    def admit(self, holder):
        result(self.access.reload())
        return result(self.access.admit(self.access.principal(self.access.trust.identify(holder.proxy().chain))))

    def withdrawal_reason(self, identity=ADA):
        result(self.access.reload())
        return self.access.withdrawal_reason(Principal(identity, decode(self.stored, tuple[CertificateId, ...])))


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
    assert site.withdrawal_reason() == f"{ADA} is banned from this site"


def test_revoking_a_certificate_or_its_intermediate_withdraws_it(site):
    site.root_list.write_bytes(site.root.crl(site.ada))
    assert site.withdrawal_reason() == ""
    site.root_list.write_bytes(site.root.crl(site.branch))
    assert "/O=Lab/CN=Root has revoked" in site.withdrawal_reason()
    site.branch_list.write_bytes(site.branch.crl(site.ada, days=-1))
    assert "/O=Lab/CN=Branch has revoked" in site.withdrawal_reason()


def test_an_expired_list_or_an_unreadable_file_withdraws_nothing(site):
    site.branch_list.write_bytes(site.branch.crl(days=-1))
    site.root_list.write_text("damaged")
    assert site.withdrawal_reason() == ""
    site.bans.unlink()
    assert site.withdrawal_reason() == ""


def test_subscribers_are_called_once_the_new_rules_apply(site):
    seen = []
    site.access.subscribe(lambda: seen.append(site.access.withdrawal_reason(Principal(ADA))))
    site.withdrawal_reason()
    assert seen == []
    site.bans.write_text(ADA)
    site.withdrawal_reason()
    assert seen == [f"{ADA} is banned from this site"]


@pytest.mark.parametrize(
    "text",
    [
        ADA,
        f'\ufeff"{ADA}"\r\n',
        f'"{ADA}" ada,lab',
        f" {ADA.upper()}  # stolen laptop",
        "CN=Ada,O=Lab",
        '"cn=Ada, o=Lab" # since "May"',
        "CN=Ada;OID.2.5.4.10=#0C034C6162",
        "subject=O = Lab, CN = Ada",
        "/O=Lab/CN=Branch",
        '"/o=lab/CN=A*"',
        "/*/CN=Ada",
        "issuer=CN=Root,O=Lab",
    ],
)
def test_a_ban_may_be_typed_in_many_ways_and_may_name_an_authority(site, text):
    site.bans.write_text(text)
    with pytest.raises(JobError, match="is banned"):
        site.admit(site.ada)
    assert "is banned" in site.withdrawal_reason()
    assert site.access.withdrawal_reason(Principal("/O=Lab/CN=Bob")) == ""


@pytest.mark.parametrize("style", ["compat", "RFC2253", "oneline", "RFC2253,-esc_msb", "RFC2253,oid"])
def test_a_ban_pasted_from_openssl_holds(site, tmp_path_factory, style):
    holder = site.branch.person("O=Lab,OU=A\\, B\\+C,STREET=1 Rue,CN=Émile Zola #1+UID=ez,emailAddress=e@z.fr")
    site.mapfile.write_text(f'"{site.access.trust.identify(holder.chain).subject}" ada')
    site.admit(holder)
    cert = holder.as_user(tmp_path_factory.mktemp("user"), None).cert
    site.bans.write_text(openssl("x509", "-in", cert, "-noout", "-subject", "-nameopt", style))
    with pytest.raises(JobError, match="is banned"):
        site.admit(holder)


@pytest.mark.parametrize(
    "text", [ISSUER, ISSUER.rstrip("/"), f'"{ISSUER}"', f"{ISSUER},eve", f"{ISSUER}, eve # stolen"]
)
def test_a_ban_may_name_a_tokens_subject_or_its_whole_issuer(site, text):
    site.bans.write_text(text)
    assert "is banned" in site.withdrawal_reason(f"{ISSUER},eve")
    assert bool(site.withdrawal_reason(f"{ISSUER},bob")) == ("eve" not in text)
    assert site.withdrawal_reason(f"{ISSUER}other,eve") == site.withdrawal_reason(ADA) == ""


@pytest.mark.parametrize(
    "text",
    [
        *(f'"{ADA}', f"“{ADA}”", f"'{ADA}'", f'"{ADA}" "/CN=Bob"', f'"{ADA}" /CN=Bob', f"{ADA} /CN=Bob", f"{ADA} ada"),
        *(
            "ada",
            "Ada King",
            "/O=Lab/NC=*",
            "O=Lab,CN=*",
            "/O=Lab",
            "CN=Ada",
            "/O=Lab/NC=Ada",
            f"{ADA}/",
            "CN=King, Ada,O=Lab",
        ),
        *(f"{ADA}/CN=proxy", f"{ADA}/CN=1234567", "CN=1234567,CN=Ada,O=Lab", "/atlas/Rol=pilot"),
        *("https://other.example", "issuer.example/vo/,eve", f"{ISSUER},", f"{ISSUER},*", f"{ISSUER} eve"),
        ADA.encode("utf-16"),
    ],
)
def test_a_ban_that_can_match_nobody_is_an_error(site, text):
    site.bans.write_bytes(text.encode() if isinstance(text, str) else text)
    with pytest.raises(OSError, match="line 1: "):
        access.Access(site.config, Jobs())


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["/O=Lab", "CN=", "Bob", ISSUER, "#0c", "\\C3", *' "\\,+#=/\n'])))
def test_any_ban_file_spares_others_or_names_its_bad_line(site, pieces):
    site.bans.write_text("".join(pieces))
    try:
        outcome = access.Access(site.config, Jobs()).withdrawal_reason(Principal(ADA))
    except OSError as error:
        outcome = error.strerror
    assert outcome == "" or outcome.startswith("line ")


CURRENT, OLDER = "/O=Lab/CN=Ada+UID=ada.king", "/O=Lab/CN=Ada/UID=ada.king"


@pytest.mark.parametrize(
    ("lines", "identity"),
    [([CURRENT], CURRENT), (["/O=Lab/UID=ada.king + CN=Ada"], CURRENT), ([OLDER], OLDER), ([CURRENT, OLDER], OLDER)],
)
def test_a_part_with_two_values_keeps_the_spelling_that_maps_it_and_is_banned_in_any(site, lines, identity):
    holder = site.branch.person("O=Lab,CN=Ada+UID=ada.king")
    site.mapfile.write_text("".join(f'"{line}" ada\n' for line in lines))
    assert site.admit(holder).identity == identity
    for ban in (CURRENT, OLDER, "UID=ada.king+CN=Ada,O=Lab"):
        site.bans.write_text(ban)
        assert "is banned" in site.withdrawal_reason(identity)


def test_a_line_for_a_part_with_two_values_does_not_map_a_name_with_two_parts(site):
    site.mapfile.write_text(f'"{CURRENT}" ada\n')
    with pytest.raises(JobError, match="not in this site's grid-mapfile"):
        site.admit(site.branch.person("O=Lab,CN=Ada,UID=ada.king"))


@pytest.mark.parametrize(
    "mapping",
    [
        *({"subjects": {subject: "pilot"}} for subject in ("", "eve ", "*", f"{ISSUER},eve")),
        *({"groups": {group: "pilot"}} for group in ("cms", "/cms/", "/cms/*")),
        {"subjects": {"eve": ""}, "account": "pilot"},
    ],
)
def test_a_mapping_of_tokens_that_can_never_apply_is_an_error(site, mapping):
    tokens = TokenSettings((IssuerSettings(ISSUER, **mapping),))
    with pytest.raises(ConfigError, match=ISSUER):
        access.Access(Config(security=site.config.security, tokens=tokens), Jobs())
