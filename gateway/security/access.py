"""Decides who may use the site and as which account, and reads the rules again when their files change."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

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
from infoprovider.support.values import replace
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError, describe_error

log = Logger()


@dataclass(frozen=True)
class Caller:
    """An authenticated and authorised user, with the account that their jobs run as."""

    identity: str
    known_account: Account | None  # None until it is needed, if it would come from a pool
    certificates: tuple[CertificateId, ...] = ()  # empty if the caller sent a token
    vo: str | None = None
    fqans: tuple[str, ...] = ()  # verified VOMS attributes in their long form, the primary one first
    token: TokenClaims | None = None
    address: str = ""  # the IP address that they call from
    is_named: bool = False  # whether the grid-mapfile gives them an account that is not from a pool
    lacks_role: bool = False  # only an earlier role gave them the account, so they may bring nothing new into it

    @property
    def account(self) -> Account:
        assert self.known_account, "the caller was admitted without a lease"
        return self.known_account

    @property
    def principal(self) -> Principal:
        return Principal(self.identity, self.certificates, self.fqans, self.token)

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

    def principal(self, identity: Identity) -> Principal:
        """Return a certificate's holder with their verified attributes."""
        return self._current_rules().principal(identity)

    def check(self, principal: Principal) -> None:
        """Refuse a principal unless they are mapped and not banned. No account is looked up or leased."""
        self._current_rules().authorise(principal)

    async def admit(self, principal: Principal, wanted: str | None = None) -> Caller:
        """Authorise a principal. They get the account `wanted`, or else the first that their rule names."""
        rules = self._current_rules()
        match = rules.authorise(principal)
        name = _entry_for(match, wanted) or match.accounts[0]
        evidence = await self._accounts_with_evidence(principal.identity)
        if is_pool(name):
            # In a personal gateway, every rule gives the one account.
            if wanted and not in_pool(wanted, name) and self.config.gateway.user:
                raise _wrong_account(principal, wanted)
            reserved = rules.mapping.accounts | evidence if evidence else rules.mapping.accounts
            name = await self.leases.account(self.config.security.gridmapdir, name, principal.identity, reserved)
        account = await self._look_up(name)
        if wanted and wanted != account.name:
            raise _wrong_account(principal, wanted)
        if account.name in evidence:
            message = f"{principal.identity} may not use the account {account.name} while a ban keeps their jobs there"
            raise JobError(Cause.NOT_AUTHORISED, message)
        return _caller(principal, match, account)

    async def admit_without_lease(self, principal: Principal) -> Caller:
        """Like `admit`, for a request that makes no job. If the rule names a pool, the caller has no account."""
        match = self._current_rules().authorise(principal)
        name = match.accounts[0]
        return _caller(principal, match, None if is_pool(name) else await self._look_up(name))

    async def with_lease(self, caller: Caller) -> Caller:
        """Return a caller from `admit_without_lease` with the account for their new jobs."""
        wanted = caller.known_account.name if caller.known_account else None
        return replace(await self.admit(caller.principal, wanted), address=caller.address)

    def scopes(self, claims: TokenClaims) -> frozenset[str]:
        """Return what a verified token may do, as WLCG's compute scopes."""
        issuer = self._current_rules().mapping.issuers.get(claims.issuer)
        return granted_scopes(issuer, claims) if issuer else frozenset()

    def check_delegated(self, chain: Chain) -> None:
        """Refuse a proxy for a job if it has faulty attributes of a known VO, or is banned.

        The batch system gets the proxy, and believes its attributes without verifying them.
        """
        rules = self._current_rules()
        rules.check_bans(rules.principal(rules.trust.identify(chain)))

    # Owners of jobs, who may come back with another role or with none.

    async def check_owner(self, principal: Principal) -> None:
        """Like `check`, for a request that can only read or cancel the principal's own jobs."""
        try:
            self.check(principal)
        except JobError:
            if not await self._had_role(principal):
                raise

    async def admit_owner(self, principal: Principal) -> Caller:
        """Like `admit_without_lease`, for a request that can only read or cancel the principal's own jobs."""
        try:
            return await self.admit_without_lease(principal)
        except JobError:
            if not await self._had_role(principal):
                raise
        return Caller(principal.identity, None, principal.certificates, None, principal.fqans, principal.token)

    async def in_account(self, caller: Caller, account: str, submitter: Principal) -> Caller:
        """Return the same caller in the account of one of their jobs, if they may still restart it there.

        They may if their present rule gives it. They also may if they are still in the VO that the job's `submitter`
        showed, and the site still maps that role or group to the account. The result then has `lacks_role`.
        """
        try:
            return replace(await self.admit(caller.principal, account), address=caller.address)
        except JobError:
            self.check(caller.principal)
            if not _shares_vo(submitter, caller.principal):
                raise
        in_role = await self.admit(replace(submitter, certificates=caller.certificates), account)
        return replace(in_role, address=caller.address, lacks_role=True)

    async def _had_role(self, principal: Principal) -> bool:
        """Return whether the site still admits the role or group of the principal's last job that had one."""
        rules = self._current_rules()
        rules.check_bans(principal)
        earlier = await self._jobs.last_principal(principal.identity)
        if earlier is None or rules.ban(earlier):
            return False
        match = rules.mapping.match(earlier)
        return match is not None and (match.by_fqan or earlier.token is not None)

    async def _accounts_with_evidence(self, identity: str) -> set[str]:
        """Return the accounts that hold the identity's jobs under an admin's ban. A new job there could delete them."""
        orders, known = self.rules.orders, self._evidence
        if not orders.entries:
            return set()
        if identity not in known:
            submitters = await self._jobs.submitters(identity)
            known[identity] = {account for principal, account in submitters if orders.find(principal)}
        return known[identity]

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
            await self.leases.keep(folder, self.rules.mapping.accounts)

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

    async def reconfigure(self, config: Config, confirm: Callable[[], Awaitable[None]] | None = None) -> None:
        """Apply new settings. Raises `ConfigError`, and keeps the old settings and rules, if the new ones are bad.

        `confirm` is awaited once the new rules have been read. If it raises, the old ones stay too.
        """
        async with self._reading:
            version = await deferToThread(rules_version, config)
            try:
                rules = await deferToThread(read_rules, config)
            except OSError as error:
                raise ConfigError(describe_error(error)) from None
            if confirm:
                await confirm()
            self.config, self._version = config, version
            self._forget_accounts()
            self._use(rules)

    def _forget_accounts(self) -> None:
        self._accounts = {}
        self.leases.forget()

    def _use(self, rules: Rules) -> None:
        self.rules = rules  # the last good ones
        self._evidence: dict[str, set[str]] = {}  # accounts by identity
        self.leases.forget()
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


def _caller(principal: Principal, match: Match, account: Account | None) -> Caller:
    # In a proxy of several VOs, the one that let the caller in is charged. So its attributes come first.
    fqans = tuple(sorted(principal.fqans, key=lambda fqan: vo_of(fqan) != match.vo))
    identity, certificates, token = principal.identity, principal.certificates, principal.token
    return Caller(identity, account, certificates, match.vo, fqans, token, is_named=match.is_personal)


def _wrong_account(principal: Principal, account: str) -> JobError:
    message = f"{principal.identity} may not use the account {account}; that needs a role or group that maps to it"
    return JobError(Cause.NOT_AUTHORISED, message)


def _entry_for(match: Match, account: str | None) -> str | None:
    """Return the rule's account or pool that covers this account."""
    return next((name for name in match.accounts if account and (name == account or in_pool(account, name))), None)


def _shares_vo(earlier: Principal, present: Principal) -> bool:
    """Return whether a principal is still in the VO of an earlier one of the same identity. An issuer is one VO."""
    if earlier.token:
        return True
    return bool(earlier.fqans) and vo_of(earlier.fqans[0]) in map(vo_of, present.fqans)
