"""Tokens as real issuers make and publish them, against a running gateway."""

import json
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.lab import Gateway, shared_folder
from tests.lab.issuer import AUDIENCE, Issuer, SigningKey
from tests.lab.needs import need
from tests.lab.rest import Rest

METADATA = {
    "openid": "{path}/.well-known/openid-configuration",
    "wlcg": "/.well-known/openid-configuration{path}",
    "rfc8414": "/.well-known/oauth-authorization-server{path}",
    "fragile": "{path}/.well-known/openid-configuration",
}
SCITOKENS, SCITOKENS_KEY = "https://scitokens.example/osg", SigningKey.with_leading_zero()


def scitokens_tool(name, *arguments):
    need(find_spec("scitokens"), "needs scitokens, which is in requirements-dev.txt")
    command = [sys.executable, "-m", f"scitokens.tools.{name}", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def issuers(credentials):
    with ExitStack() as stack:
        yield {name: stack.enter_context(Issuer(credentials, "/vo/lab", place)) for name, place in METADATA.items()}


@pytest.fixture(scope="module")
def folder():
    with shared_folder("issuers") as folder:
        yield folder


@pytest.fixture(scope="module")
def gateway(credentials, issuers, folder):
    account = credentials.alice.account
    listed = [{"url": issuer.url, "groups": {"/lab": account}, "vo": "lab"} for issuer in issuers.values()]
    listed.append({"url": SCITOKENS, "keys_file": folder / "keys", "account": account})
    with Gateway(credentials, None, {"tokens": {"audiences": [AUDIENCE], "issuers": listed}}) as gateway:
        yield gateway


def member(issuer):
    return issuer.token(scope="openid", **{"wlcg.groups": ["/lab"]})


@pytest.mark.parametrize("name", ["openid", "wlcg", "rfc8414"])
def test_an_issuer_with_a_path_is_found_at_any_of_the_usual_places(gateway, issuers, name):
    with Rest(gateway, token=member(issuers[name])) as rest:
        assert rest.wait(rest.script("true"))["exit_code"] == 0
    # Some issuers' front ends refuse a request without this header.
    assert {agent.partition("/")[0] for agent in issuers[name].user_agents} == {"gridgate"}


def test_a_token_is_accepted_after_a_restart_while_its_issuer_is_down(gateway, issuers):
    issuer = issuers["fragile"]
    with Rest(gateway, token=member(issuer)) as rest:
        rest.get("/api/jobs").expect(200)
    issuer.__exit__()
    gateway.stop()
    gateway.start()
    with Rest(gateway, token=member(issuer)) as rest:
        rest.get("/api/jobs").expect(200)


def test_a_key_and_a_token_from_the_scitokens_tools_run_a_job(gateway, folder, tmp_path):
    (tmp_path / "key").write_bytes(SCITOKENS_KEY.pem)
    keys = scitokens_tool("admin_create_key", "--ec", "--private-keyfile", tmp_path / "key", "--jwks-public")
    (folder / "keys").write_text(keys)
    key_id = json.loads(keys)["keys"][0]["kid"]
    options = "--keyfile", tmp_path / "key", "--key_id", key_id, "--issuer", SCITOKENS
    claims = "sub=vofrontend", f"aud={AUDIENCE}", "ver=scitoken:2.0", "scope=condor:/READ condor:/WRITE"
    with Rest(gateway, token=scitokens_tool("admin_create_token", *options, *claims).strip()) as rest:
        assert rest.wait(rest.script("true"))["exit_code"] == 0
