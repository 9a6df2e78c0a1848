"""New settings reach a running gateway's rules and token issuers."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from twisted.internet.defer import maybeDeferred
from twisted.internet.task import Clock

from gateway.config import ConfigError
from gateway.security import token_keys
from gateway.server.rest.auth import Authenticator, Scope
from gateway.settings.security import IssuerSettings, TokenSettings
from jobmanagers.faults import JobError
from tests.lab.access import result
from tests.lab.issuer import AUDIENCE, SigningKey

ISSUER = "https://new.example"


def test_an_issuer_can_be_added_remapped_and_removed(vo_site, tmp_path, monkeypatch):
    monkeypatch.setattr(token_keys, "deferToThread", maybeDeferred)
    key, authenticator = SigningKey(), Authenticator(Clock(), vo_site.access)
    (tmp_path / "keys").write_text(json.dumps({"keys": [key.jwk]}))
    headers = {"Authorization": f"Bearer {key.token(ISSUER)}"}
    exchange = SimpleNamespace(header=headers.get, getClientAddress=lambda: SimpleNamespace(host="::1"))

    def trust(*accounts):
        issuers = tuple(IssuerSettings(ISSUER, tmp_path / "keys", account=account) for account in accounts)
        config = replace(vo_site.config(gridmapdir=None), tokens=TokenSettings(issuers, (AUDIENCE,)))
        result(vo_site.access.reconfigure(config))

    def account():
        return result(authenticator.admit(exchange, Scope.CREATE)).account.name

    for name in ("first", "second"):
        trust(name)
        assert account() == name
    with pytest.raises(ConfigError, match="needs security"):
        trust(".pool")
    assert account() == "second"
    trust()
    with pytest.raises(JobError, match="not an issuer that this site trusts"):
        account()
