"""Decides who may use the site and as which account, and reads the rules again when their files change."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.config import Config, ConfigError
from gateway.security.accounts import Account, job_account
from gateway.security.fqans import vo_of
from gateway.security.gridmapdir import in_pool, is_pool
from gateway.security.leases import Leases, StoredJobs
from gateway.security.mapping import Match
from gateway.security.principal import Principal, TokenClaims
from gateway.security.proxies import Chain
from gateway.security.rules import Rules, read_rules, rules_version
from gateway.security.token_rules import granted_scopes
from gateway.security.trust import CertificateId, Identity, Trust
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError, describe_error

log = Logger()


@dataclass(frozen=True)
class Caller:
    """An authenticated and authorised user, with the account that their jobs run as."""

    identity: str
    account: Account
    certificates: tuple[CertificateId, ...] = ()  # empty if the caller sent a token
    vo: str | None = None
    fqans: tuple[str, ...] = ()  # verified VOMS attributes in their long form, the primary one first
    token: TokenClaims | None = None
    address: str = ""  # the IP address that they call from
    mapped_by_fqan: bool = False

    @property
    def has_token(self) -> bool:
        return self.token is not None


class Access:
    """Authorises callers by the site's current rules, and maps them to accounts. A refusal is a `JobError`."""

    def __init__(self, config: Config, jobs: StoredJobs) -> None:
        """Read the rules.

        Raises OSError if a file cannot be read, and ConfigError for a mapping of tokens that can never apply.
        """
        self.config = config
        self.problem = ""  # why the files cannot be read just now
        self._jobs = jobs
        self.leases = Leases(jobs)
        self._accounts: dict[str, Account] = {}
        self._subscribers: list[Callable[[], object]] = []
        self._logged: set[str] = set()
        self._reading = Lock()
        self._version = rules_version(config)
        self._use(read_rules(config))

    @property
    def trust(self) -> Trust:
        return self._current_rules().trust

    # Callers.

    def check(self, identity: Identity) -> None:
        """Refuse a certificate's holder unless they are mapped and not banned. No account is looked up or leased."""
        rules = self._current_rules()
        rules.authorise(rules.principal(identity))

    async def admit(self, identity: Identity, wanted: str | None = None) -> Caller:
        """Authorise a certificate's holder. They get the account `wanted`, or else the first that their rule names."""
        return await self._admit(self._current_rules().principal(identity), wanted)

    def scopes(self, claims: TokenClaims) -> frozenset[str]:
        """Return what a verified token may do, as WLCG's compute scopes. It is refused if it is unmapped or banned."""
        rules = self._current_rules()
        rules.authorise(Principal(claims.identity, token=claims))
        return granted_scopes(rules.mapping.issuers[claims.issuer], claims)

    async def admit_token(self, claims: TokenClaims) -> Caller:
        return await self._admit(Principal(claims.identity, token=claims))

    def check_delegated(self, chain: Chain) -> None:
        """Refuse a proxy for a job if it has faulty attributes of a known VO, or is banned.

        The batch system gets the proxy, and believes its attributes without verifying them.
        """
        rules = self._current_rules()
        rules.check_bans(rules.principal(rules.trust.identify(chain)))

    # Owners of jobs, who may come back with another role or with none.

    async def check_owner(self, identity: Identity) -> None:
        """Like `check`, for a request that can only read or cancel the holder's own jobs."""
        try:
            self.check(identity)
        except JobError:
            if not await self._earlier_account(identity):
                raise

    async def admit_owner(self, identity: Identity) -> Caller:
        """Like `admit`, for a request that can only read or cancel the holder's own jobs."""
        try:
            return await self.admit(identity)
        except JobError:
            if not (account := await self._earlier_account(identity)):
                raise
        return Caller(identity.subject, await self._look_up(account), identity.certificates, mapped_by_fqan=True)

    async def in_account(self, caller: Caller, account: str) -> Caller:
        """Return the same caller in the account of one of their jobs, if they may still use it.

        They may if their present rule names it. They also may if they are still in the VO whose role or group gave the
        job that account, and the site still maps that role or group to it.
        """
        if caller.account.name == account:
            return caller
        principal = Principal(caller.identity, caller.certificates, caller.fqans, caller.token)
        rules = self._current_rules()
        if not _entry_for(rules.authorise(principal), account):
            earlier = await self._jobs.last_principal(caller.identity, account)
            if earlier and _shares_vo(earlier[0], principal):
                principal = replace(earlier[0], certificates=caller.certificates)
        return replace(await self._admit(principal, account), address=caller.address)

    async def _earlier_account(self, identity: Identity) -> str | None:
        """Return the account of the holder's last job with FQANs, if the site still admits those FQANs."""
        rules = self._current_rules()
        rules.check_bans(rules.principal(identity))
        if earlier := await self._jobs.last_principal(identity.subject):
            principal, account = earlier
            match = rules.mapping.match(principal)
            if match and match.by_fqan and not rules.ban(principal):
                return account
        return None

    async def _admit(self, principal: Principal, wanted: str | None = None) -> Caller:
        """The one path from a principal to a caller."""
        rules = self._current_rules()
        match = rules.authorise(principal)
        name = _entry_for(match, wanted) or match.accounts[0]
        if is_pool(name):
            folder = self.config.security.gridmapdir
            name = await self.leases.account(folder, name, principal.identity, rules.named_accounts)
        account = await self._look_up(name)
        if wanted not in (None, account.name):
            raise JobError(Cause.NOT_AUTHORISED, f"{principal.identity} may not use the account {wanted}")
        # In a proxy of several VOs, the one that let the caller in is charged. So its attributes come first.
        fqans = tuple(sorted(principal.fqans, key=lambda fqan: vo_of(fqan) != match.vo))
        identity, certificates, token = principal.identity, principal.certificates, principal.token
        return Caller(identity, account, certificates, match.vo, fqans, token, mapped_by_fqan=match.by_fqan)

    async def _look_up(self, name: str) -> Account:
        if (account := self._accounts.get(name)) is None:
            account = self._accounts[name] = await deferToThread(job_account, name, self.config)
        return account

    # Jobs that have been accepted. While a file cannot be read, the last good rules apply to these.

    def withdrawal_reason(self, principal: Principal) -> str:
        """Return the reason if the principal is banned or one of their certificates is revoked, and otherwise "".

        The server ends jobs on this answer, so an expired list or an expired certificate does not count.
        """
        if found := self.rules.ban(principal):
            return found[0]
        for certificate in principal.certificates:
            if self.rules.trust.is_revoked(certificate):
                issuer, serial = certificate.issuer, certificate.serial
                return f"{issuer} has revoked certificate {serial}, on which {principal.identity} relies"
        return ""

    def ordered_ban(self, principal: Principal) -> str:
        """Return the reason if `gridgate admin ban` has banned the principal, and otherwise ""."""
        found = self.rules.orders.find(principal)
        return found[0] if found else ""

    async def keep_leases(self) -> None:
        if folder := self.config.security.gridmapdir:
            await self.leases.keep(folder)

    # New rules.

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call `callback` each time that the rules have been read again."""
        self._subscribers.append(callback)

    async def reload(self) -> None:
        """Read the rules again if a file has changed, and forget the cached accounts.

        While a file cannot be read, every caller is refused: the admin may have removed it to shut them out.
        """
        async with self._reading:
            self._forget_accounts()
            version = await deferToThread(rules_version, self.config)
            changed = version != self._version
            if not changed and not self.problem:
                return
            self._version = version
            try:
                rules = await deferToThread(read_rules, self.config)
            except OSError as error:
                self.problem = describe_error(error)
                if changed:
                    log.error("Nobody is let in until this can be read: {error}", error=error)
                return
            log.info("The authorities, mappings and bans were read again")
            self._use(rules)

    async def reconfigure(self, config: Config) -> None:
        """Apply new settings. Raises `ConfigError`, and keeps the old settings and rules, if the new ones are bad."""
        async with self._reading:
            version = await deferToThread(rules_version, config)
            try:
                rules = await deferToThread(read_rules, config)
            except OSError as error:
                raise ConfigError(describe_error(error)) from None
            self.config, self._version = config, version
            self._forget_accounts()
            self._use(rules)

    def _forget_accounts(self) -> None:
        self._accounts = {}
        self.leases.forget()

    def _use(self, rules: Rules) -> None:
        self.rules = rules  # the last good ones
        self.problem = ""
        # fetch-crl changes the folder many times in each run, so a warning is logged only when it is new.
        warnings = rules.warnings()
        for warning in warnings:
            if warning not in self._logged:
                log.warn("{complaint}", complaint=warning)
        self._logged = set(warnings)
        for callback in self._subscribers:
            callback()

    def _current_rules(self) -> Rules:
        if self.problem:
            raise JobError(Cause.UNAVAILABLE, "the site cannot read its access rules; its admin must fix them")
        return self.rules


def _entry_for(match: Match, account: str | None) -> str | None:
    """Return the rule's account or pool that covers this account."""
    return next((name for name in match.accounts if account and (name == account or in_pool(account, name))), None)


def _shares_vo(earlier: Principal, present: Principal) -> bool:
    """Return whether a principal is still in the VO of an earlier one of the same identity. An issuer is one VO."""
    if earlier.token:
        return True
    return bool(earlier.fqans) and vo_of(earlier.fqans[0]) in map(vo_of, present.fqans)
