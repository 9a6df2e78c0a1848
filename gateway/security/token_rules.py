"""What a verified token gets under its issuer's settings: its group, and the right to read or change jobs."""

from collections.abc import Iterator

from gateway.security.gridmapdir import is_pool
from gateway.security.principal import TokenClaims
from gateway.settings.security import IssuerSettings, SecuritySettings

_COMPUTE_SCOPES = frozenset({"compute.read", "compute.create", "compute.modify", "compute.cancel"})
# HTCondor-CE's scopes. There, the right to write includes the right to read.
_CONDOR_SCOPES = {"condor:/READ": {"compute.read"}, "condor:/WRITE": _COMPUTE_SCOPES}
_CAPABILITIES = ("compute.", "storage.", "condor:", "read:", "write:")  # WLCG's, HTCondor's and SciTokens'


def mapped_group(issuer: IssuerSettings, claims: TokenClaims) -> str | None:
    """Return the first of the issuer's `groups` that the token has."""
    held = set(map(comparable_group, claims.groups))
    return next((group for group in issuer.groups if comparable_group(group) in held), None)


def comparable_group(group: str) -> str:
    """Return a group as it is compared. After `#`, an entitlement only names the service that asserts it."""
    return group.partition("#")[0] if group.startswith("urn:") else group


def granted_scopes(issuer: IssuerSettings, claims: TokenClaims) -> frozenset[str]:
    """Return what the token may do, as WLCG's compute scopes.

    As the WLCG profile asks, a token with any capability has only its capabilities, even if they are all for storage.
    One with none may do everything if the site maps one of its groups. But by default it must name this site as its
    audience: every member's ordinary login token has groups, no capability, and the audience of all sites.
    """
    if not any(scope.startswith(_CAPABILITIES) for scope in claims.scopes):
        is_meant = issuer.groups_alone == "any_audience" if claims.for_any_site else issuer.groups_alone != "never"
        return _COMPUTE_SCOPES if is_meant and mapped_group(issuer, claims) else frozenset()
    granted: set[str] = set()
    for scope in claims.scopes:
        # Some issuers add a path to every scope.
        granted.update(_CONDOR_SCOPES.get(scope, [scope.removesuffix(":/")]))
    return _COMPUTE_SCOPES & granted


def mapping_problems(issuer: IssuerSettings, security: SecuritySettings) -> Iterator[str]:
    """Yield what is wrong with each of the issuer's mappings that can never apply."""
    for subject in issuer.subjects:
        if not subject or not subject.isprintable() or subject != subject.strip():
            yield f"no token has the subject {subject!r}"
        elif subject.startswith(f"{issuer.url},"):
            yield f"the subject {subject!r} must be written without its issuer"
    for group in issuer.groups:
        if not group.startswith(("/", "urn:")) or group.endswith("/") or group != group.strip():
            yield f"no token has the group {group!r}; write /vo, /vo/group, or an entitlement's URN"
    for name, account in (*issuer.subjects.items(), *issuer.groups.items()):
        if "*" in name:
            yield f"{name!r} has a wildcard, which is not supported; `account` maps all other tokens"
        if not account:
            yield f"{name!r} is mapped to no account; to shut someone out, use security.ban_file"
    if security.gridmapdir is None:
        for pool in sorted(filter(is_pool, issuer.accounts)):
            yield f"{pool} is a pool of accounts, which needs security.gridmapdir"
