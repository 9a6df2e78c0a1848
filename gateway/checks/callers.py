"""Explains what the site's rules would do with one proxy or token. It takes the server's steps, but leases nothing."""

from collections.abc import Iterator

from cryptography import x509

from gateway.checks.tokens import ISSUER_SECONDS, run_reactor
from gateway.config import Config, ConfigError
from gateway.net.fetch import https_fetch
from gateway.security.accounts import job_account
from gateway.security.gridmapdir import is_pool
from gateway.security.leases import read_pool
from gateway.security.principal import Principal, TokenClaims
from gateway.security.proxies import UNREADABLE
from gateway.security.rules import Rules, read_rules
from gateway.security.token_rules import granted_scopes
from gateway.security.tokens import Tokens
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import with_timeout
from jobmanagers.faults import Cause, JobError, describe_error
from jobmanagers.findings import Finding, ok, problem, warning

Steps = Iterator[tuple[str, Finding]]  # each with its subject


def explain(content: bytes, config: Config) -> Steps:
    """Yield each step for the content of a proxy's or a token's file, up to the first that refuses it."""
    try:
        rules = read_rules(config)
    except (OSError, ConfigError) as error:
        yield "Rules", problem(describe_error(error), "correct that; until then nobody is let in")
        return
    if b"-----BEGIN" in content:
        yield from _certificate(content, rules, config)
    else:
        yield from _token(content.decode("utf-8-sig", "replace").strip(), rules, config)


def _certificate(pem: bytes, rules: Rules, config: Config) -> Steps:
    try:
        identity = rules.trust.identify(tuple(x509.load_pem_x509_certificates(pem)))
    except UNREADABLE:
        yield "Certificate", problem("the file holds no certificate in PEM", "give the user's proxy or certificate")
        return
    except JobError as error:
        yield "Certificate", problem(str(error), f"get a new proxy, or correct {config.security.ca_dir}")
        return
    yield "Certificate", ok(identity.subject)
    if identity.limited:
        yield "Certificate", warning("it is a limited proxy, which may read jobs but not start them", "use a full one")
    try:
        attributes = rules.voms.attributes(identity)
    except JobError as error:
        yield "Attributes", problem(str(error), f"get a new proxy, or correct {rules.voms.folder}")
        return
    for vo in attributes.ignored_vos:
        remedy = f"to support it, add its .lsc files to {rules.voms.folder}"
        yield "Attributes", warning(f"those of {vo!r} are ignored, because the site does not know that VO", remedy)
    yield "Attributes", ok(", ".join(attributes.fqans) or "none")
    yield from _mapping(rules.principal(identity), rules, config)


def _token(token: str, rules: Rules, config: Config) -> Steps:
    async def verify(reactor: Reactor) -> TokenClaims:
        tokens = Tokens(reactor, config.tokens, https_fetch(reactor, rules.trust.check_server), None)
        if claims := await with_timeout(reactor, ISSUER_SECONDS, tokens.verify(token)):
            return claims
        raise JobError(Cause.UNAVAILABLE, f"the token's issuer did not answer within {ISSUER_SECONDS} s")

    try:
        claims = run_reactor(verify)
    except JobError as error:
        yield "Token", problem(str(error), "get a new token, or correct the table [tokens]")
        return
    yield "Token", ok(f"{claims.identity}, in the groups: {', '.join(claims.groups) or 'none'}")
    scopes = granted_scopes(rules.mapping.issuers[claims.issuer], claims)
    remedy = "ask the issuer for WLCG's compute scopes, or for this site's audience, a mapped group and no capability"
    if "compute.create" in scopes:
        yield "Scopes", ok(", ".join(sorted(scopes)))
    elif scopes:
        yield "Scopes", warning(f"only {', '.join(sorted(scopes))}, so it cannot submit", remedy)
    else:
        yield "Scopes", problem(f"none for jobs, among: {' '.join(claims.scopes) or 'none'}", remedy)
    yield from _mapping(Principal(claims.identity, token=claims), rules, config)


def _mapping(principal: Principal, rules: Rules, config: Config) -> Steps:
    if found := rules.ban(principal):
        reason, ban = found
        yield "Ban", problem(f"{reason}, by {ban.source}", "lift the ban, if it is a mistake")
        return
    match = rules.mapping.match(principal)
    if match is None:
        where = "tokens.issuers" if principal.token else "the grid-mapfile, or to security.voms_mapfile"
        yield "Rule", problem(rules.mapping.why_unmatched(principal), f"to let them in, add a rule to {where}")
        return
    in_vo = f", in the VO {match.vo}" if match.vo else ""
    yield "Rule", ok(f"{match.rule} maps to {','.join(match.accounts)}{in_vo}")
    try:
        yield "Account", _account(match.accounts[0], principal.identity, rules, config)
    except (JobError, OSError) as error:
        yield "Account", problem(describe_error(error), "run `gridgate check` alone, and fix what it finds")


def _account(name: str, identity: str, rules: Rules, config: Config) -> Finding:
    if not is_pool(name):
        return ok(job_account(name, config).name)
    if config.security.gridmapdir is None:
        return problem(f"the pool {name} has no gridmapdir", "set security.gridmapdir")
    held, free = read_pool(config.security.gridmapdir, name, identity, rules.mapping.accounts)
    if held:
        return ok(f"{job_account(held, config).name}, which is leased to them")
    if free:
        return ok(f"their first job will lease one of the {len(free)} free accounts of {name}")
    return problem(f"the pool {name} has no free account", "add accounts, or run `gridgate admin leases --free`")
