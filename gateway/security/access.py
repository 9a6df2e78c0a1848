"""Decides who may use the site, and reads the rules again when their files change."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.config import Config, ConfigError
from gateway.security.accounts import Account, job_account
from gateway.security.bans import Bans, read_bans
from gateway.security.gridmap import GridMap, read_gridmap
from gateway.security.principal import TokenClaims
from gateway.security.token_rules import mapping_problems
from gateway.security.trust import CertificateId, Identity, Trust
from jobmanagers.faults import Cause, JobError

log = Logger()


@dataclass(frozen=True)
class Caller:
    """An authenticated and authorised user, with the account that their jobs run as."""

    identity: str
    account: Account
    certificates: tuple[CertificateId, ...] = ()  # empty if the caller sent a token
    vo: str | None = None
    fqans: tuple[str, ...] = ()  # verified VOMS attributes, the primary one first
    token: TokenClaims | None = None
    address: str = ""  # the IP address that they call from

    @property
    def has_token(self) -> bool:
        return self.token is not None


@dataclass(frozen=True)
class Rules:
    """The trusted authorities, the grid-mapfile and the bans, as they were read at one moment."""

    trust: Trust
    gridmap: GridMap
    bans: Bans

    def warnings(self) -> list[str]:
        """Return a log message for each problem in these files."""
        authorities, now = self.trust.authorities, time.time()
        findings = [f"{text}; {remedy}" for text, remedy in (*authorities.problems(), *authorities.warnings())]
        list_problems = [authority.revocation_problem(now) for authority in authorities.installed.values()]
        return [*self.gridmap.problems, *findings, *filter(None, list_problems)]


def read_rules(config: Config) -> Rules:
    """Read the grid-mapfile, the authorities and the bans. Raises OSError."""
    settings = config.security
    gridmap = read_gridmap(settings.grid_mapfile)
    trust = Trust(settings.ca_dir, settings.signing_policies, gridmap.identity_of)
    bans = Bans()
    if settings.ban_file:
        authorities = [authority.name for authority in trust.authorities.installed.values()]
        bans = read_bans(settings.ban_file, gridmap, authorities, [issuer.url for issuer in config.tokens.issuers])
    return Rules(trust, gridmap, bans)


class Access:
    """Authorises callers by the site's current rules, and maps them to accounts."""

    def __init__(self, config: Config) -> None:
        """Read the rules.

        Raises OSError if a file cannot be read, and ConfigError for a mapping of tokens that can never apply.
        """
        for issuer in config.tokens.issuers:
            if problems := "; ".join(mapping_problems(issuer)):
                raise ConfigError(f"tokens.issuers: {issuer.url}: {problems}")
        self._config = config
        self._accounts: dict[str, Account] = {}
        self._subscribers: list[Callable[[], object]] = []
        self._logged: set[str] = set()
        self._version = self._files_version()
        self._rules: Rules | None = self._read_rules()

    @property
    def config(self) -> Config:
        return self._config

    @property
    def trust(self) -> Trust:
        return self._current_rules().trust

    def check(self, identity: Identity) -> None:
        """Raise `JobError` unless the certificate's holder is mapped and not banned. No account is looked up."""
        self._account_names(identity.subject)
        self._check_bans(identity.subject, identity.certificates)

    async def admit(self, identity: Identity, wanted: str | None = None) -> Caller:
        """Authorise a certificate's holder. They get the account `wanted`, or else their first in the grid-mapfile."""
        return await self._admit_mapped(identity.subject, wanted, identity.certificates)

    async def in_account(self, caller: Caller, account: str) -> Caller:
        """Return the same caller in the account of one of their jobs, if they may still use it."""
        if caller.account.name == account:
            return caller
        if caller.has_token:
            raise JobError(Cause.NOT_AUTHORISED, f"{caller.identity} may no longer use the account {account}")
        mapped = await self._admit_mapped(caller.identity, account, caller.certificates)
        return replace(caller, account=mapped.account)

    async def admit_as(self, identity: str, name: str, certificates: tuple[CertificateId, ...] = ()) -> Caller:
        """Authorise an identity that is already mapped to the account `name`. Raises `JobError` if it is banned."""
        self._check_bans(identity, certificates)
        if (account := self._accounts.get(name)) is None:
            account = self._accounts[name] = await deferToThread(job_account, name, self._config)
        return Caller(identity, account, certificates)

    def withdrawal_reason(self, identity: str, certificates: Sequence[CertificateId]) -> str:
        """Return the reason if the identity is banned or one of the certificates is revoked, and otherwise "".

        The server ends jobs on this answer, so an unreadable file, an expired list or an expired certificate does not
        count.
        """
        if self._rules is None:
            return ""
        if ban := self._rules.bans.reason(identity, [certificate.issuer for certificate in certificates]):
            return ban
        for certificate in certificates:
            if self._rules.trust.is_revoked(certificate):
                return f"{certificate.issuer} has revoked certificate {certificate.serial}, on which {identity} relies"
        return ""

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call `callback` each time that the rules have been read again."""
        self._subscribers.append(callback)

    async def reload(self) -> None:
        """Read the rules again if a file has changed, and forget the cached accounts.

        While a file cannot be read, every caller is refused: the admin may have removed it to shut them out.
        """
        self._accounts = {}
        version = await deferToThread(self._files_version)
        changed = version != self._version
        if not changed and self._rules is not None:
            return
        self._version = version
        try:
            self._rules = await deferToThread(self._read_rules)
        except OSError as error:
            self._rules = None
            if changed:
                log.error("Nobody is let in until this can be read: {error}", error=error)
            return
        log.info("The authorities, mappings and bans were read again")
        for callback in self._subscribers:
            callback()

    def _current_rules(self) -> Rules:
        if self._rules is None:
            raise JobError(Cause.UNAVAILABLE, "the site cannot read its access rules; its admin must fix them")
        return self._rules

    async def _admit_mapped(self, subject: str, wanted: str | None, certificates: tuple[CertificateId, ...]) -> Caller:
        names = self._account_names(subject)
        caller = await self.admit_as(subject, wanted if wanted in names else names[0], certificates)
        if wanted not in (None, caller.account.name):
            raise JobError(Cause.NOT_AUTHORISED, f"{subject} may not use the account {wanted}")
        return caller

    def _account_names(self, subject: str) -> tuple[str, ...]:
        names = self._current_rules().gridmap.accounts_of(subject)
        if not names:
            raise JobError(Cause.NOT_AUTHORISED, f"{subject} is not in this site's grid-mapfile")
        return names

    def _check_bans(self, identity: str, certificates: Sequence[CertificateId]) -> None:
        if ban := self._current_rules().bans.reason(identity, [certificate.issuer for certificate in certificates]):
            raise JobError(Cause.NOT_AUTHORISED, ban)

    def _read_rules(self) -> Rules:
        rules = read_rules(self._config)
        # fetch-crl changes the folder many times in each run, so a warning is logged only when it is new.
        warnings = rules.warnings()
        for warning in warnings:
            if warning not in self._logged:
                log.warn("{complaint}", complaint=warning)
        self._logged = set(warnings)
        return rules

    def _files_version(self) -> list[tuple[int, ...]]:
        settings = self._config.security
        return files_version(settings.grid_mapfile, settings.ban_file, settings.ca_dir, *settings.ca_dir.glob("*"))


def files_version(*paths: Path | None) -> list[tuple[int, ...]]:
    """Return a value that changes whenever one of the files changes."""
    version: list[tuple[int, ...]] = []
    for path in filter(None, paths):
        with suppress(OSError):
            status = os.stat(path)
            version.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return version
