"""Which tokens are accepted, and how an issuer's keys are kept."""

import hashlib
import hmac
import json
import os
import random
import time

import pytest
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.task import Clock

from gateway.config import ConfigError, load
from gateway.security import token_keys, tokens
from gateway.security.gridmap import GridMap, VomsMap
from gateway.security.mapping import Mapping
from gateway.security.principal import Principal, TokenClaims
from gateway.security.token_keys import KEEP_SECONDS, REFRESH_WAIT_SECONDS, RETRY_SECONDS
from gateway.security.token_rules import granted_scopes
from gateway.security.tokens import Tokens
from gateway.settings.security import IssuerSettings, TokenSettings
from jobmanagers.faults import Cause, JobError
from tests.lab.access import result
from tests.lab.issuer import ALL_SCOPES, AUDIENCE, SigningKey, base64url

ISSUER = "https://issuer.example"
KEY, RSA_KEY = SigningKey(), SigningKey("RS256")


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    monkeypatch.setattr(token_keys, "deferToThread", maybeDeferred)


class Site:
    """Its issuer is a table of documents, which counts the times that it is asked."""

    def __init__(self, folder=None, **mapping):
        self.clock, self.asked, self.hang = Clock(), 0, None
        self.discovery = {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys"}
        self.keys = [KEY.jwk, RSA_KEY.jwk]
        self.issuer = IssuerSettings(ISSUER, **mapping or {"account": "pilot"})
        self.tokens = Tokens(self.clock, TokenSettings((self.issuer,), (AUDIENCE,)), self.fetch, folder)

    async def fetch(self, url):
        if self.hang:
            await self.hang
        if self.keys is None:
            raise ConnectionError("connection refused")
        self.asked += url == f"{ISSUER}/keys"
        documents = {
            f"{ISSUER}/.well-known/openid-configuration": self.discovery,
            f"{ISSUER}/keys": {"keys": self.keys},
        }
        if url not in documents:
            raise OSError("the server answers 404")
        return json.dumps(documents[url]).encode()

    def verify(self, token):
        return result(self.tokens.verify(token))

    def account(self, token):
        claims = self.verify(token)
        match = Mapping(GridMap(), VomsMap(), [self.issuer]).match(Principal(claims.identity, token=claims))
        return match and match.accounts[0]

    def refusal(self, token):
        with pytest.raises(JobError) as refused:
            self.verify(token)
        return refused.value.fault


@pytest.mark.parametrize(
    "token",
    [
        KEY.token(ISSUER),
        RSA_KEY.token(ISSUER),
        KEY.token(ISSUER, aud=["https://other.example", AUDIENCE]),
        KEY.token(ISSUER, ver="scitoken:2.0", **{"wlcg.ver": None}),
        KEY.token(ISSUER, aud=f"{AUDIENCE}/arex"),
        RSA_KEY.token(ISSUER, {"kid": None}),
        KEY.token(ISSUER, {"typ": "at+jwt"}, **{"wlcg.ver": "1.3"}),
        KEY.token(ISSUER, scope=ALL_SCOPES.split()),
        KEY.token(ISSUER, scope=None, scp=ALL_SCOPES.split()),
    ],
    ids=["ES256", "RS256", "several audiences", "SciTokens", "ARC's endpoint", "no kid", "RFC 9068", "list", "scp"],
)
def test_a_good_token_names_its_bearer(token):
    bearer = Site().verify(token)
    assert bearer.identity == f"{ISSUER},pilot"
    assert "compute.create" in bearer.scopes


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"exp": 1_700_000_000}, "expired at 2023-11-14 22:13:20 UTC"),
        ({"nbf": time.time() + 86400}, "is not valid before"),
        ({"aud": "https://other.example"}, f"for the audience 'https://other.example', not {AUDIENCE}"),
        ({"aud": "https://wlcg.cern.ch/jwt/v1/any"}, "for the audience"),
        ({"iss": f"{ISSUER}/"}, "not an issuer that this site trusts"),
        ({"exp": None}, "`exp`"),
        ({"aud": None}, "`aud`"),
        ({"sub": None}, "`sub`"),
        ({"sub": ""}, "empty or unprintable subject"),
        ({"sub": "a\nb"}, "empty or unprintable subject"),
        ({"jti": "a\ud800"}, "unprintable group, scope or id"),
        ({"scope": 5}, "scope"),
        ({"wlcg.groups": "/cms"}, "wlcg.groups"),
        ({"wlcg.ver": "2.0"}, "WLCG profile"),
        ({"header": {"alg": "none"}}, "not signed with RSA or ECDSA"),
        ({"header": {"kid": "unknown"}}, "does not publish"),
        ({"header": {"kid": RSA_KEY.id}}, "signature"),
    ],
)
def test_each_fault_of_a_token_has_its_own_reason(changes, reason):
    assert reason in Site().refusal(KEY.token(ISSUER, **changes)).message


def test_a_token_signed_by_another_key_is_refused():
    assert "signature" in Site().refusal(SigningKey().token(ISSUER, {"kid": KEY.id})).message


def test_a_published_secret_signs_nothing():
    site = Site()
    site.keys = [{"kid": "shared", "kty": "oct", "k": base64url(b"s" * 32)}]
    signed = KEY.token(ISSUER, {"alg": "HS256", "kid": "shared"}).rpartition(".")[0]
    site.refusal(f"{signed}.{base64url(hmac.digest(b's' * 32, signed.encode(), hashlib.sha256))}")


def test_no_damage_to_a_token_gets_in_or_is_quoted():
    site, token, chance = Site(), KEY.token(ISSUER), random.Random(6)
    for _ in range(500):
        # The last character has bits to spare.
        at = chance.randrange(len(token) - 2)
        damaged = token[:at] + chance.choice(["", ".", "é", "\0", "AA", "e30"]) + token[at + 1 :]
        if damaged != token:
            message = site.refusal(damaged).message
            assert not any(part in message for part in token.split("."))


def test_a_subject_is_mapped_before_a_group_and_a_group_before_the_rest():
    mapping = {"subjects": {"ada": "prod"}, "groups": {"/cms/pilot": "pilot", "/cms": "member"}}

    def account(site, sub, *groups):
        return site.account(KEY.token(ISSUER, sub=sub, **{"wlcg.groups": groups}))

    assert account(Site(**mapping), "ada", "/cms") == "prod"
    assert account(Site(**mapping), "bo", "/cms", "/cms/pilot") == "pilot"
    assert account(Site(**mapping), "bo", "/cms/pilots") is None
    assert account(Site(**mapping, account="guest"), "bo") == "guest"


def test_keys_are_cached_and_unknown_ones_do_not_flood_the_issuer():
    site = Site()
    for number in range(20):
        site.verify(KEY.token(ISSUER))
        site.refusal(KEY.token(ISSUER, {"kid": str(number)}))
    assert site.asked == 1


def test_a_new_key_is_accepted_and_a_withdrawn_one_dropped():
    site, new = Site(), SigningKey()
    site.verify(KEY.token(ISSUER))
    site.keys = [KEY.jwk, new.jwk]
    site.clock.advance(RETRY_SECONDS)
    site.verify(new.token(ISSUER))
    site.keys = [new.jwk]
    site.clock.advance(3600)
    assert "does not publish" in site.refusal(KEY.token(ISSUER)).message


def test_keys_outlast_an_issuers_outage_but_not_for_ever():
    site = Site()
    site.verify(KEY.token(ISSUER))
    site.keys = None
    site.clock.advance(KEEP_SECONDS - 1)
    site.verify(KEY.token(ISSUER))
    site.clock.advance(RETRY_SECONDS)
    fault = site.refusal(KEY.token(ISSUER))
    assert fault.cause is Cause.UNAVAILABLE
    assert "connection refused" in fault.message


@pytest.mark.parametrize("change", [{"issuer": "https://other.example"}, {"jwks_uri": "http://issuer.example/keys"}])
def test_discovery_leads_only_to_the_issuers_own_keys_over_https(change):
    site = Site()
    site.discovery |= change
    assert site.refusal(KEY.token(ISSUER)).cause is Cause.UNAVAILABLE
    assert site.asked == 0


@pytest.mark.parametrize(
    ("issuer", "complaint"),
    [
        ('url = "http://issuer.example"\naccount = "a"', "not an https URL"),
        (f'url = "{ISSUER}"', "maps nobody"),
        (f'url = "{ISSUER}"\nacount = "a"', "did you mean account"),
        (f'url = "{ISSUER}"\naccount = "a"\n[[tokens.issuers]]\nurl = "{ISSUER}"\naccount = "b"', "listed twice"),
    ],
)
def test_a_mistake_in_the_issuers_is_named(tmp_path, issuer, complaint):
    (tmp_path / "site.toml").write_text(f"[[tokens.issuers]]\n{issuer}\n")
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path / "site.toml")


def test_the_default_audience_is_the_gateway_itself(tmp_path):
    (tmp_path / "site.toml").write_text('[gateway]\nhostname = "ce.example"\n')
    assert load(tmp_path / "site.toml").tokens.audiences == ("https://ce.example:8443", "ce.example:8443")


@pytest.mark.parametrize("faulty", [{"n": 5}, {"n": "A"}, {"e": None}, {"kty": "EC", "alg": "none"}, {"d": "AQAB"}])
def test_one_faulty_key_does_not_spoil_the_rest_of_its_set(faulty):
    site = Site()
    site.keys = [RSA_KEY.jwk | faulty, KEY.jwk]
    assert site.verify(KEY.token(ISSUER)).subject == "pilot"
    assert site.refusal(RSA_KEY.token(ISSUER)).cause is Cause.NOT_AUTHORISED


def test_an_issuer_that_hangs_delays_a_good_token_only_briefly_and_its_late_answer_is_used():
    site, token = Site(), KEY.token(ISSUER)
    site.verify(token)
    site.clock.advance(TokenSettings().refresh_seconds)
    site.hang, site.keys, admitted = Deferred(), [RSA_KEY.jwk], []
    Deferred.fromCoroutine(site.tokens.verify(token)).addCallback(admitted.append)
    site.clock.advance(REFRESH_WAIT_SECONDS)
    assert [bearer.subject for bearer in admitted] == ["pilot"]
    hang, site.hang = site.hang, None
    hang.callback(None)
    assert "does not publish" in site.refusal(token).message


READ, EVERYTHING = {"compute.read"}, set(ALL_SCOPES.split())
MEMBER = "urn:mace:egi.eu:group:vo.example.org:role=member"


@pytest.mark.parametrize(
    ("scope", "groups", "expected"),
    [
        ("condor:/READ", [], READ),
        ("condor:/WRITE", [], EVERYTHING),
        ("condor:/ADVERTISE_STARTD", ["/cms"], set()),
        ("compute.read:/ compute.create:/elsewhere", [], READ),
        (None, ["/cms"], EVERYTHING),
        ("openid offline_access wlcg.groups:/cms", ["/cms"], EVERYTHING),
        ("compute.read", ["/cms"], READ),
        ("storage.read:/", ["/cms"], set()),
        ("read:/store", ["/cms"], set()),
        (None, ["/cms/higgs"], set()),
        (None, [], set()),
    ],
)
def test_capabilities_decide_what_a_token_may_do_and_without_any_a_mapped_group_does(scope, groups, expected):
    site = Site(groups={"/cms": "member"}, account="guest")
    claims = site.verify(KEY.token(ISSUER, scope=scope, **{"wlcg.groups": groups}))
    assert granted_scopes(site.issuer, claims) == expected


ANY_SITE = "https://wlcg.cern.ch/jwt/v1/any"


@pytest.mark.parametrize(
    ("setting", "admitted"),
    [
        ({}, [AUDIENCE, [ANY_SITE, AUDIENCE]]),
        ({"groups_alone": "any_audience"}, [AUDIENCE, [ANY_SITE, AUDIENCE], ANY_SITE, "ANY", "ANY/arex"]),
        ({"groups_alone": "never"}, []),
    ],
)
def test_groups_alone_admit_only_a_token_for_this_site_unless_the_admin_says_otherwise(setting, admitted):
    site = Site(groups={"/cms": "member"}, audiences=(AUDIENCE, ANY_SITE, "ANY"), **setting)

    def scopes(audience, scope):
        token = KEY.token(ISSUER, aud=audience, scope=scope, **{"wlcg.groups": ["/cms"]})
        return granted_scopes(site.issuer, site.verify(token))

    audiences = [AUDIENCE, [ANY_SITE, AUDIENCE], ANY_SITE, "ANY", "ANY/arex"]
    assert [audience for audience in audiences if scopes(audience, "openid")] == admitted
    assert scopes(ANY_SITE, ALL_SCOPES) == EVERYTHING


@pytest.mark.parametrize("written", [MEMBER, f"{MEMBER}#aai.egi.eu"])
@pytest.mark.parametrize("claim", ["eduperson_entitlement", "entitlements"])
def test_an_entitlement_is_mapped_like_a_group(written, claim):
    site = Site(groups={written: "member"})

    def account(value):
        return site.account(KEY.token(ISSUER, **{claim: value, "wlcg.ver": None}))

    assert account(f"{MEMBER}#aai.egi.eu") == account(["urn:other", MEMBER]) == "member"
    assert account([f"{MEMBER}ship#aai.egi.eu"]) is None


def test_a_token_with_no_audience_is_accepted_only_from_an_issuer_that_may_name_any():
    site = Site(account="pilot", audiences=("ANY",))
    assert site.verify(KEY.token(ISSUER, aud=None)) == site.verify(KEY.token(ISSUER, aud="ANY"))
    assert "not ANY" in site.refusal(KEY.token(ISSUER, aud="https://other.example")).message

    site = Site()
    site.tokens = Tokens(site.clock, TokenSettings((site.issuer,), ("ANY",)), site.fetch, None)
    assert site.verify(KEY.token(ISSUER, aud="ANY")).for_any_site
    assert "has no audience" in site.refusal(KEY.token(ISSUER, aud=None)).message


def test_on_port_443_the_default_audiences_need_no_port(tmp_path):
    (tmp_path / "site.toml").write_text('[gateway]\nhostname = "ce.example"\nhttps_port = 443\n')
    assert set(load(tmp_path / "site.toml").tokens.audiences) > {"https://ce.example", "ce.example"}


def test_the_claims_that_a_job_keeps():
    token = KEY.token(ISSUER, jti="7", scope="condor:/READ openid", entitlements=MEMBER, **{"wlcg.groups": ["/cms"]})
    assert Site().verify(token) == TokenClaims(ISSUER, "pilot", ("/cms", MEMBER), ("condor:/READ", "openid"), "7")


@pytest.mark.parametrize("rewrite", [lambda x: x.lstrip(b"\0"), lambda x: b"\0" + x], ids=["short", "long"])
def test_an_ec_keys_coordinates_need_not_have_the_length_of_its_curve(rewrite):
    site, key = Site(), SigningKey.with_leading_zero()
    site.keys = [key.jwk | {"x": base64url(rewrite(key.x))}]
    assert site.verify(key.token(ISSUER)).subject == "pilot"


def test_a_repeated_token_is_verified_once_until_it_expires_or_its_key_is_replaced(monkeypatch):
    site, token, brief, checked = Site(), KEY.token(ISSUER), KEY.token(ISSUER, exp=time.time() + 5), []
    decode = tokens.jwt.decode
    monkeypatch.setattr(tokens.jwt, "decode", lambda *given, **named: checked.append(1) or decode(*given, **named))
    for _ in range(10):
        site.verify(token)
        site.verify(brief)
    assert len(checked) == 2
    with monkeypatch.context() as later:
        now = time.time()
        later.setattr(time, "time", lambda: now + 10)
        site.verify(brief)
    assert len(checked) == 3
    site.keys = [SigningKey().jwk | {"kid": KEY.id}]
    site.clock.advance(3600)
    assert "signature" in site.refusal(token).message


def test_only_so_many_tokens_are_remembered(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CACHED", 3)
    site = Site()
    for number in range(10):
        site.verify(KEY.token(ISSUER, jti=str(number)))
    assert len(site.tokens._cache) == 3


def test_saved_keys_outlast_a_restart_during_an_outage_but_not_for_ever(tmp_path):
    def restarted():
        site = Site(tmp_path)
        site.keys = None
        return site

    Site(tmp_path).verify(KEY.token(ISSUER))
    assert restarted().verify(KEY.token(ISSUER)).subject == "pilot"
    (saved,) = tmp_path.iterdir()
    os.utime(saved, (0, time.time() - KEEP_SECONDS - 1))
    assert restarted().refusal(KEY.token(ISSUER)).cause is Cause.UNAVAILABLE
    saved.write_text("{")
    assert restarted().refusal(KEY.token(ISSUER)).cause is Cause.UNAVAILABLE
    assert Site(tmp_path).verify(KEY.token(ISSUER)).subject == "pilot"


def test_a_key_that_was_withdrawn_during_a_restart_is_refused(tmp_path):
    Site(tmp_path).verify(KEY.token(ISSUER))
    site = Site(tmp_path)
    site.keys = [RSA_KEY.jwk]
    assert "does not publish" in site.refusal(KEY.token(ISSUER)).message


def test_a_key_that_is_taken_out_of_a_keys_file_is_soon_refused(tmp_path):
    site, token = Site(account="pilot", keys_file=tmp_path / "keys"), KEY.token(ISSUER)
    (tmp_path / "keys").write_text(json.dumps({"keys": [KEY.jwk]}))
    site.verify(token)
    (tmp_path / "keys").write_text(json.dumps({"keys": [RSA_KEY.jwk]}))
    site.clock.advance(RETRY_SECONDS)
    assert "does not publish" in site.refusal(token).message
