"""The checks of the token issuers: their settings, and that their keys can be fetched."""

import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from twisted.internet.defer import Deferred, gatherResults
from twisted.python.failure import Failure

from gateway.checks.accounts import account_problem, has_access
from gateway.config import Config, ConfigError
from gateway.net.fetch import https_fetch
from gateway.security.accounts import server_account
from gateway.security.token_keys import read_key_set, signing_keys
from gateway.security.token_rules import mapping_problems
from gateway.security.trust import Trust
from gateway.settings.security import IssuerSettings
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import with_timeout
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, Level, ok, problem

T = TypeVar("T")

ISSUER_SECONDS = 10
_SAVE_KEYS = "save there the document at the issuer's jwks_uri, or remove keys_file so that the gateway asks the issuer"
_REACH_ISSUER = "check the URL, the firewall and the issuer's CA; or save its keys in a file, and set keys_file"


def issuers(config: Config) -> Iterator[Finding]:
    """Check each issuer's keys and accounts."""
    discovered = _discover_all(config)
    for issuer in config.tokens.issuers:
        keys = list(_keys_file(issuer, issuer.keys_file, config)) if issuer.keys_file else [discovered[issuer.url]]
        findings = [*keys, *_accounts(issuer, config)]
        yield from [finding for finding in findings if finding.level is not Level.OK] or findings


def _discover_all(config: Config) -> dict[str, Finding]:
    """Ask all issuers that have no key file at once, as the server would. Return the results by their URLs."""
    asked = [issuer for issuer in config.tokens.issuers if not issuer.keys_file]
    if not asked:
        return {}

    async def ask_all(reactor: Reactor) -> dict[str, Finding]:
        findings = await gatherResults([Deferred.fromCoroutine(_discover(reactor, issuer, config)) for issuer in asked])
        return {issuer.url: finding for issuer, finding in zip(asked, findings, strict=True)}

    return run_reactor(ask_all)


async def _discover(reactor: Reactor, issuer: IssuerSettings, config: Config) -> Finding:
    try:
        trust = Trust(config.security.ca_dir, config.security.signing_policies)
        reading = read_key_set(issuer, https_fetch(reactor, trust.check_server))
        document = await with_timeout(reactor, ISSUER_SECONDS, reading)
        if document is None:
            return problem(f"{issuer.url} did not answer within {ISSUER_SECONDS} s", _REACH_ISSUER)
        count = len(signing_keys(document))
    except (OSError, ValueError, JobError) as error:
        return problem(f"the keys of {issuer.url} cannot be read: {error}", _REACH_ISSUER)
    if not count:
        return problem(f"{issuer.url} publishes no usable RSA or EC key for signing", "tell the issuer's admin")
    return ok(f"{issuer.url} answers; its keys for signing: {count}")


def run_reactor(work: Callable[[Reactor], Coroutine[Any, Any, T]]) -> T:
    """Run the reactor until `work` ends, and return its result. A process can do this only once."""
    from twisted.internet import reactor as installed

    reactor = cast(Reactor, installed)
    results: list[T | Failure] = []

    def start() -> None:
        Deferred.fromCoroutine(work(reactor)).addBoth(results.append).addBoth(lambda _: reactor.stop())

    reactor.callWhenRunning(start)
    reactor.run()
    if not results:
        raise KeyboardInterrupt  # The reactor took the signal.
    if isinstance(results[0], Failure):
        results[0].raiseException()
    return results[0]


def _keys_file(issuer: IssuerSettings, path: Path, config: Config) -> Iterator[Finding]:
    try:
        if signing_keys(path.read_bytes()):
            yield ok(f"{issuer.url}, whose keys are in {path}")
        else:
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
        if not has_access(user, config, path, os.R_OK):
            yield problem(f"{user.name} cannot read {path}", "let every account read it; its keys are public")


def _accounts(issuer: IssuerSettings, config: Config) -> Iterator[Finding]:
    for text in mapping_problems(issuer, config.security):
        yield problem(f"{issuer.url}: {text}", "correct the entry in tokens.issuers")
    for name in sorted(issuer.accounts):
        if text := account_problem(name, config):
            yield problem(f"{issuer.url}: {text}", "map its tokens to an ordinary account that exists")
