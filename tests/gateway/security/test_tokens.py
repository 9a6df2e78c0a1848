"""Which tokens are accepted, and how an issuer's keys are kept."""

import hashlib
import hmac
import json
import random
import time

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from gateway.config import ConfigError, load
from gateway.security.token_keys import KEEP_SECONDS, REFRESH_WAIT_SECONDS, RETRY_SECONDS
from gateway.security.tokens import Tokens
from gateway.settings.security import IssuerSettings, TokenSettings
from jobmanagers.faults import Cause, JobError
from tests.lab.issuer import AUDIENCE, SigningKey, base64url

ISSUER = "https://issuer.example"
KEY, RSA_KEY = SigningKey(), SigningKey("RS256")


class Site:
    """Its issuer is a table of documents, which counts the times that it is asked."""

    def __init__(self, **mapping):
        self.clock, self.asked, self.hang = Clock(), 0, None
        self.discovery = {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys"}
        self.keys = [KEY.jwk, RSA_KEY.jwk]
        issuer = IssuerSettings(ISSUER, **mapping or {"account": "pilot"})
        self.tokens = Tokens(self.clock, TokenSettings((issuer,), (AUDIENCE,)), self.fetch)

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
        return json.dumps(documents[url]).encode()

    def verify(self, token):
        results = []
        Deferred.fromCoroutine(self.tokens.verify(token)).addBoth(results.append)
        return results[0].raiseException() if hasattr(results[0], "raiseException") else results[0]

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
    ],
    ids=["ES256", "RS256", "several audiences", "SciTokens"],
)
def test_a_good_token_names_its_bearer(token):
    bearer = Site().verify(token)
    assert (bearer.identity, bearer.account) == (f"{ISSUER},pilot", "pilot")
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
        return site.verify(KEY.token(ISSUER, sub=sub, **{"wlcg.groups": groups})).account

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
    assert site.verify(KEY.token(ISSUER)).account == "pilot"
    assert site.refusal(RSA_KEY.token(ISSUER)).cause is Cause.NOT_AUTHORISED


def test_an_issuer_that_hangs_delays_a_good_token_only_briefly_and_its_late_answer_is_used():
    site, token = Site(), KEY.token(ISSUER)
    site.verify(token)
    site.clock.advance(TokenSettings().refresh_seconds)
    site.hang, site.keys, admitted = Deferred(), [RSA_KEY.jwk], []
    Deferred.fromCoroutine(site.tokens.verify(token)).addCallback(admitted.append)
    site.clock.advance(REFRESH_WAIT_SECONDS)
    assert [bearer.account for bearer in admitted] == ["pilot"]
    hang, site.hang = site.hang, None
    hang.callback(None)
    assert "does not publish" in site.refusal(token).message
