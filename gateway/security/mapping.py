"""The ordered rules that give a principal a VO and an account. The first rule that matches decides.

For a certificate: the grid-mapfile, and then the voms-mapfile for each FQAN in turn. For a token: its issuer's
`subjects`, `groups` and `account`.

A line of the grid-mapfile that gives a pool comes after the voms-mapfile. LCMAPS sites have one for every member of a
VO, for when they bring no attributes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gateway.security import fqans
from gateway.security.gridmap import GridMap, VomsMap
from gateway.security.gridmapdir import is_pool
from gateway.security.names import comparable
from gateway.security.principal import Principal, TokenClaims
from gateway.security.token_rules import mapped_group
from gateway.settings.security import IssuerSettings


@dataclass(frozen=True)
class Match:
    """What the rule that matches a principal gives them."""

    rule: str  # where the admin wrote it
    accounts: tuple[str, ...]  # the default first; `.name` is a pool
    vo: str | None
    by_fqan: bool = False
    is_personal: bool = False  # whether the grid-mapfile gives this person an account that is not from a pool


class Mapping:
    """All of a site's rules."""

    def __init__(self, gridmap: GridMap, vomsmap: VomsMap, issuers: Iterable[IssuerSettings]) -> None:
        self.gridmap = gridmap
        self.vomsmap = vomsmap
        self.issuers = {issuer.url: issuer for issuer in issuers}
        self._match_fqan = lru_cache(4096)(self._first_line_for)
        self._vo_of_pool = lru_cache(4096)(self._only_vo_with)

    @cached_property
    def accounts(self) -> set[str]:
        """Every account and pool that a rule names."""
        lists = [*self.gridmap.accounts.values(), *(line.accounts for line in self.vomsmap.lines)]
        return set().union(*lists, *(issuer.accounts for issuer in self.issuers.values()))

    def match(self, principal: Principal) -> Match | None:
        """Return the first rule's result, or None if no rule matches."""
        if principal.token:
            return self._match_token(principal.token)
        accounts = self.gridmap.accounts_of(principal.identity)
        if not accounts:
            return self._match_fqans(principal)
        source = self.gridmap.sources[comparable(principal.identity)]
        vo = fqans.vo_of(principal.fqans[0]) if principal.fqans else None
        if not is_pool(accounts[0]):
            return Match(source, accounts, vo, is_personal=True)
        if by_fqan := self._match_fqans(principal):
            return replace(by_fqan, accounts=tuple(dict.fromkeys(by_fqan.accounts + accounts)))
        return Match(source, accounts, vo or self._vo_of_pool(accounts[0]))

    def why_unmatched(self, principal: Principal) -> str:
        if principal.token:
            return f"the token of {principal.identity} is mapped to no account at this site"
        reason = f"{principal.identity} is not in this site's grid-mapfile"
        if principal.fqans:
            return f"{reason}, and no line of a voms-mapfile matches {' or '.join(principal.fqans)}"
        if self.vomsmap.lines:
            return f"{reason}, and has no attributes of a VO that the site knows"
        return reason

    def _match_fqans(self, principal: Principal) -> Match | None:
        return next(filter(None, map(self._match_fqan, principal.fqans)), None)

    def _first_line_for(self, fqan: str) -> Match | None:
        for line in self.vomsmap.lines:
            if fqans.matches(line.pattern, fqan):
                return Match(f"{line.source} ({line.pattern})", line.accounts, fqans.vo_of(fqan), by_fqan=True)
        return None

    def _only_vo_with(self, pool: str) -> str | None:
        """Return the VO whose rules name the pool, if there is just one."""
        vos = {fqans.vo_of(line.pattern) for line in self.vomsmap.lines if pool in line.accounts}
        vos |= {issuer.vo for issuer in self.issuers.values() if issuer.vo and pool in issuer.accounts}
        names = [vo for vo in vos if set(vo).isdisjoint("*?[")]
        return names[0] if len(names) == len(vos) == 1 else None

    def _match_token(self, claims: TokenClaims) -> Match | None:
        issuer = self.issuers.get(claims.issuer)
        if issuer is None:
            return None
        setting = f"tokens.issuers, {issuer.url}"
        if claims.subject in issuer.subjects:
            return Match(f"{setting}, subjects: {claims.subject}", (issuer.subjects[claims.subject],), issuer.vo)
        if group := mapped_group(issuer, claims):
            return Match(f"{setting}, groups: {group}", (issuer.groups[group],), issuer.vo)
        if issuer.account:
            return Match(f"{setting}, account", (issuer.account,), issuer.vo)
        return None
