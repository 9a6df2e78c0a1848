"""The checks of the token issuers' settings. They do not contact the issuers."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gateway.checks.site import succeeds_as
from gateway.config import Config, ConfigError
from gateway.security.accounts import job_account, server_account
from gateway.security.token_keys import signing_keys
from gateway.security.token_rules import mapping_problems
from gateway.settings.security import IssuerSettings
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, ok, problem

_SAVE_KEYS = "save there the document at the issuer's jwks_uri, or remove keys_file so that the gateway asks the issuer"


def issuers(config: Config) -> Iterator[Finding]:
    """Check each issuer's key file and accounts."""
    for issuer in config.tokens.issuers:
        findings, source = [], "come by discovery, which is not tried here"
        if issuer.keys_file:
            findings, source = list(_keys(issuer.keys_file, config)), f"are in {issuer.keys_file}"
        findings += _accounts(issuer, config)
        yield from findings or [ok(f"{issuer.url}, whose keys {source}")]


def _keys(path: Path, config: Config) -> Iterator[Finding]:
    try:
        if not signing_keys(path.read_bytes()):
            yield problem(f"{path} holds no public RSA or EC key for signing", _SAVE_KEYS)
    except OSError as error:
        yield problem(f"{path}: {error.strerror}", _SAVE_KEYS)
        return
    except ValueError as error:
        yield problem(f"{path} is not a JWK set: {error}", _SAVE_KEYS)
    if path.stat().st_mode & 0o002:
        yield problem(f"anyone can change {path}", f"chmod o-w {path}")
    with suppress(ConfigError):  # The check of permissions reports that.
        user = server_account(config)
        if not succeeds_as(user, config, ["test", "-r", path]):
            yield problem(f"{user.name} cannot read {path}", "let every account read it; its keys are public")


def _accounts(issuer: IssuerSettings, config: Config) -> Iterator[Finding]:
    for text in mapping_problems(issuer):
        yield problem(f"{issuer.url}: {text}", "correct the entry in tokens.issuers")
    for name in sorted(issuer.accounts):
        try:
            job_account(name, config)
        except JobError as error:
            yield problem(f"{issuer.url}: {error}", "map its tokens to an ordinary account that exists")
