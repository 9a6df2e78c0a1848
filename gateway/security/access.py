"""The site's rules on who may come in, kept in step with the files that state them."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.accounts import Account, job_account
from gateway.config import Config
from gateway.security.gridmap import GridMap, read_bans, read_gridmap
from gateway.security.names import comparable
from gateway.security.trust import CertificateId, Identity, Trust
from jobmanagers.faults import Cause, JobError

log = Logger()


@dataclass(frozen=True)
class Caller:
    """Someone whom the site lets in."""

    identity: str
    account: Account
    certificates: tuple[CertificateId, ...] = ()  # none for a token's bearer


@dataclass(frozen=True)
class Rules:
    trust: Trust
    gridmap: GridMap
    banned: frozenset[str]

    def ban(self, identity: str) -> str:
        return f"{identity} is banned from this site" if comparable(identity) in self.banned else ""


class Access:
    def __init__(self, config: Config) -> None:
        """Raises OSError if a file cannot be read."""
        self._config = config
        self._accounts: dict[str, Account] = {}
        self._subscribers: list[Callable[[], object]] = []
        self._version = self._files_version()
        self._rules: Rules | None = self._read_rules()

    @property
    def trust(self) -> Trust:
        return self._current().trust

    async def admit(self, identity: Identity, wanted: str | None = None) -> Caller:
        """The certificate's holder, in the account that they ask for or else their first."""
        subject = identity.subject
        names = self._current().gridmap.accounts_of(subject)
        if not names:
            raise JobError(Cause.NOT_AUTHORISED, f"{subject} is not in this site's grid-mapfile")
        caller = await self.admit_as(subject, wanted if wanted in names else names[0], identity.certificates)
        if wanted not in (None, caller.account.name):
            raise JobError(Cause.NOT_AUTHORISED, f"{subject} may not use the account {wanted}")
        return caller

    async def admit_as(self, identity: str, name: str, certificates: tuple[CertificateId, ...] = ()) -> Caller:
        if ban := self._current().ban(identity):
            raise JobError(Cause.NOT_AUTHORISED, ban)
        if (account := self._accounts.get(name)) is None:
            account = self._accounts[name] = await deferToThread(job_account, name, self._config)
        return Caller(identity, account, certificates)

    def withdrawn(self, identity: str, certificates: Sequence[CertificateId]) -> str:
        """Return the reason if the identity is banned or one of the certificates is revoked, and otherwise "".

        Jobs are ended on this answer, so an unreadable file, an expired list or an expired certificate does not count.
        """
        if self._rules is None:
            return ""
        if ban := self._rules.ban(identity):
            return ban
        for certificate in certificates:
            if self._rules.trust.is_revoked(certificate):
                return f"{certificate.issuer} has revoked certificate {certificate.serial}, on which {identity} relies"
        return ""

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call `callback` each time that the rules have been read again."""
        self._subscribers.append(callback)

    async def reload(self) -> None:
        """While a file cannot be read nobody gets in: its removal may have been meant to shut them out."""
        self._accounts = {}
        version = await deferToThread(self._files_version)
        if (changed := version != self._version) or self._rules is None:
            self._version = version
            try:
                self._rules = await deferToThread(self._read_rules)
                log.info("The authorities, mappings and bans were read again")
            except OSError as error:
                self._rules = None
                if changed:
                    log.error("Nobody is let in until this can be read: {error}", error=error)
            else:
                for callback in self._subscribers:
                    callback()

    def _current(self) -> Rules:
        if self._rules is None:
            raise JobError(Cause.UNAVAILABLE, "the site cannot read its access rules; its admin must mend them")
        return self._rules

    def _read_rules(self) -> Rules:
        settings = self._config.security
        gridmap = read_gridmap(settings.grid_mapfile)
        for problem in gridmap.problems:
            log.warn("{problem}", problem=problem)
        return Rules(
            Trust(settings.ca_dir), gridmap, read_bans(settings.ban_file) if settings.ban_file else frozenset()
        )

    def _files_version(self) -> list[tuple[int, ...]]:
        settings = self._config.security
        return files_version(settings.grid_mapfile, settings.ban_file, settings.ca_dir, *settings.ca_dir.glob("*"))


def files_version(*paths: Path | None) -> list[tuple[int, ...]]:
    """A value that changes whenever one of the files does."""
    version: list[tuple[int, ...]] = []
    for path in filter(None, paths):
        with suppress(OSError):
            status = os.stat(path)
            version.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return version
