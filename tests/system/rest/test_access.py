"""Who gets in by which route, and that nobody reaches another's jobs."""

import json
import re
import time
from unittest.mock import Mock

import pytest
from openapi_spec_validator import validate

from gateway.server.rest.auth import Scope
from gateway.server.rest.routes import routes
from tests.lab import Gateway, need_root, shared_folder, succeeded
from tests.lab.issuer import ALL_SCOPES, Issuer, SigningKey
from tests.lab.needs import need_in_jobs
from tests.lab.rest import ARC, Rest, signed_chain

ROUTES = routes(Mock())
OPEN_TO_ALL = r"/|/info/[\w.]+|/health|/metrics|/api/openapi\.json|(/arex)?/rest"
TRUE = "&(executable=/bin/true)"
FILED_ISSUER, FILED_KEY = "https://filed.example", SigningKey("RS256")


@pytest.fixture(scope="module")
def issuer(credentials):
    with Issuer(credentials) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def gateway(credentials, issuer):
    account = credentials.alice.account
    tokens = issuer.settings(subjects={"pilot": account, "banned": account, "admin": "root"}, vo="lab")
    with shared_folder("tokens") as folder:
        (folder / "keys").write_text(json.dumps({"keys": [FILED_KEY.jwk]}))
        (folder / "bans").write_text(f"{issuer.url},banned\n")
        tokens["issuers"].append({"url": FILED_ISSUER, "keys_file": folder / "keys", "account": account})
        with Gateway(credentials, None, {"tokens": tokens, "security": {"ban_file": folder / "bans"}}) as gateway:
            yield gateway


@pytest.fixture
def client(start, gateway):
    return lambda user=None, token=None: start(Rest(gateway, user, token))


def call(rest, route, id="0"):
    path = route.path.format(id=id, path="out", stream="stdout", name="description")
    body = None if route.method in ("GET", "DELETE") else {"ids": [id]} if route.takes else {"job": [{"id": id}]}
    return rest.request(route.method, f"{path}?action={route.action}" if route.action else path, body)


def test_every_route_has_a_rule_and_only_the_public_pages_are_open(client):
    nobody = client()
    for route in ROUTES:
        assert isinstance(route.rule, Scope)
        assert call(nobody, route).status == (200 if re.fullmatch(OPEN_TO_ALL, route.path) else 401), route


def test_every_route_needs_its_own_scope_and_no_other(client, issuer):
    for scope in ALL_SCOPES.split():
        rest = client(token=issuer.token(scope=f"{scope} storage.read:/"))
        for route in (route for route in ROUTES if route.rule is not Scope.PUBLIC):
            assert (call(rest, route).status == 403) == (scope not in route.rule.scopes), (scope, route)


def test_a_limited_proxy_reads_but_changes_nothing(client, alice):
    owner, limited = client(alice), client(alice.with_limited_proxy())
    id = owner.script("echo mine")
    before = owner.wait(id)
    assert limited.file(id, "out") == b"mine\n"
    for route in ROUTES:
        reads = route.method in ("GET", "PROPFIND") or route.action in ("status", "info", "delegations", "get")
        if not (reads or route.path in ("/api/status", "/api/files", "/api/jobs/{id}/files")):
            assert "limited proxy" in call(limited, route, id).expect(403).message
    assert owner.job(id) == before


@pytest.mark.parametrize("other", ["carol", "bob", "token"])
def test_no_route_shows_or_touches_another_identitys_job_even_in_the_same_account(client, credentials, issuer, other):
    owner = client(credentials.alice)
    stranger = client(token=issuer.token()) if other == "token" else client(getattr(credentials, other))
    id = owner.submit(f"{TRUE}(arguments=private)(stdout=out)", uploads=["out", "never"])
    owner.request("PUT", f"/api/jobs/{id}/files/out", "private").expect(200)
    before = owner.job(id)
    for route in (route for route in ROUTES if route.rule is not Scope.PUBLIC and route.action != "new"):
        theirs, unknown = call(stranger, route, id), call(stranger, route, "f" * 16)
        assert (theirs.status, theirs.body.replace(id.encode(), b"f" * 16)) == (unknown.status, unknown.body), route
        assert id.encode() not in unknown.body
    assert (owner.job(id), owner.file(id, "out")) == (before, b"private")


def test_a_gram_job_is_its_owners_over_https_too(client, gateway, credentials, gate):
    alice = credentials.alice
    contact = succeeded(
        alice.run(
            "globusrun",
            "-b",
            "-q",
            "-r",
            f"localhost:{gateway.gram_port}",
            f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")',
        )
    )
    id, owner = gateway.job(contact.stdout.strip())["id"], client(alice)
    assert client(credentials.carol).order("cancel", id)[0]["error"]["cause"] == "unknown_job"
    assert "no directory of its own" in owner.get(f"/api/jobs/{id}/files/.profile").expect(404).message
    owner.order("cancel", id)
    assert owner.wait(id)["state"] == "cancelled"


def test_a_delegation_is_its_owners_alone(client, credentials):
    owner, stranger = client(credentials.alice), client(credentials.carol)
    id = owner.delegate()
    assert "no delegation" in stranger.try_submit(TRUE, delegation=id)["error"]["message"]
    assert id.encode() not in stranger.get(f"{ARC}/delegations").body
    for action in ("renew", "delete"):
        stranger.request("POST", f"{ARC}/delegations/{id}?action={action}").expect(404)
    _, key = owner.offer(id)
    stranger.request("PUT", f"{ARC}/delegations/{id}", signed_chain(credentials.carol, key)).expect(404)
    reply = owner.request("PUT", f"{ARC}/delegations/{id}", signed_chain(credentials.carol, key))
    assert "not a proxy of the caller's" in reply.expect(403).message


@pytest.mark.parametrize(("who", "status"), [("untrusted", 401), ("unmapped", 403)])
def test_a_certificate_that_the_site_does_not_know_is_refused(client, credentials, who, status):
    client(getattr(credentials, who)).get("/api/jobs").expect(status)


def test_a_web_page_cannot_act_with_the_browsers_certificate(client, alice):
    client(alice).request("POST", f"{ARC}/jobs?action=new", TRUE, {"Origin": "https://page.example"}).expect(403)


def test_each_refusal_of_a_token_has_its_own_reason_in_the_reply_and_the_log(client, gateway, issuer):
    tokens = {
        "expired at": issuer.token(exp=time.time() - 600),
        "not valid before": issuer.token(nbf=time.time() + 600),
        "for the audience": issuer.token(aud="elsewhere"),
        "lacks the scope compute.read": issuer.token(scope="compute.create"),
        "mapped to no account": issuer.token(sub="stranger"),
        "banned": issuer.token(sub="banned"),
    }
    for reason, token in tokens.items():
        message = client(token=token).get(f"{ARC}/jobs").message
        assert reason in message
        assert gateway.events("access.refused")[-1]["reason"] == message
        assert not any(part in gateway.log() for part in token.split("."))


def test_a_bad_token_is_not_made_good_by_a_certificate(client, alice):
    client(alice, "nonsense").get("/api/jobs").expect(401)


def test_a_token_is_not_mapped_to_root(client, issuer):
    need_root("a site with accounts of its own")
    assert "system account" in client(token=issuer.token(sub="admin")).get("/api/jobs").expect(403).message


def test_a_job_with_a_token_runs_without_a_proxy_or_the_token(client, gateway, credentials):
    token = FILED_KEY.token(FILED_ISSUER)
    rest = client(token=token)
    id = rest.script("id -un; env; ls ..")
    assert rest.wait(id)["exit_code"] == 0
    account, *seen = rest.file(id, "out").decode().splitlines()
    assert account == credentials.alice.account
    assert not [line for line in seen if "proxy" in line.lower() or token in line]
    assert token not in gateway.log()


def test_a_tokens_bearer_may_bring_a_proxy(client, issuer, alice):
    need_in_jobs("grid-proxy-info")
    rest = client(token=issuer.token())
    id = rest.script("grid-proxy-info -identity", delegation=rest.delegate(signer=alice))
    rest.wait(id)
    assert rest.file(id, "out").decode().strip() == alice.subject


@pytest.mark.parametrize(
    ("path", "own_headers"),
    [
        ("/health", set()),
        ("/metrics", set()),
        ("/info/summary.json", {"Cache-Control", "X-Content-Type-Options", "Content-Security-Policy"}),
    ],
)
def test_a_public_page_has_one_url_and_the_same_headers_for_get_and_head(client, path, own_headers):
    nobody = client()
    for method in ("HEAD", "GET"):
        reply = nobody.request(method, path)
        assert set(reply.headers) - {"Retry-After"} == {
            "Server",
            "Date",
            "Content-Type",
            "Content-Length",
            *own_headers,
        }
        assert bool(reply.body) == (method == "GET")
    nobody.get(f"{path}/").expect(404)
    nobody.request("POST", path).expect(405)


def test_the_openapi_description_is_valid_and_has_every_route(client):
    description = client().get("/api/openapi.json").expect(200).json
    validate(description)
    for route in ROUTES:
        operation = description["paths"][route.path][route.method.lower().replace("propfind", "x-propfind")]
        assert bool(operation["security"]) == (route.rule is not Scope.PUBLIC)
