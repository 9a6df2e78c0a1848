"""Keeps each account's folder in the state directory within `limits.account_mib`, so that none fills the disk."""

import math
import os
from collections.abc import Iterator

from twisted.internet.threads import deferToThread

from gateway.agent.messages import TrimRecords
from gateway.agent.records import measure
from gateway.config import Config
from gateway.security.accounts import records_dir
from gateway.server.audit import audit
from gateway.server.health import Kind, Problem
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.database import Database
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic
from jobmanagers.faults import Cause, JobError

_STEP_SECONDS = 1
_SCAN_SECONDS = 600
_RESCAN_SECONDS = 10  # while a folder is too large
_MIN_MIB = 16  # A folder this small is not what has filled the disk.


class AccountFolders(Periodic):
    """Measures the folders now and then, and as soon as the free space falls. Only an account's agent may trim one."""

    def __init__(self, clock: Clock, config: Config, database: Database, agents: Agents) -> None:
        super().__init__(clock, _STEP_SECONDS, self._watch)
        self._config = config
        self._database = database
        self._agents = agents
        self._root = config.gateway.accounts_dir
        self._most_free = 0  # MiB, since the last scan
        self._scanned_at = -math.inf
        self._too_large: set[str] = set()
        self._trimming: set[str] = set()

    def check_room(self, account: str) -> None:
        """Raise `JobError` if the account may have no new job."""
        if account in self._too_large:
            raise JobError(Cause.UNAVAILABLE, self._excess(account))

    def problems(self) -> Iterator[Problem]:
        for account in self._too_large:
            summary = "an account takes too much of the gateway's disk"
            yield Problem(Kind.ACCOUNT, summary, self._excess(account), [account])

    def _excess(self, account: str) -> str:
        limit = self._config.limits.account_mib
        return f"{records_dir(account, self._config)} holds more than the {limit} MiB that limits.account_mib allows"

    async def _watch(self) -> None:
        settings, limit = self._config.gateway, self._config.limits.account_mib
        if not settings.user or os.path.normpath(settings.spool_dir or "").startswith(f"{self._root}/"):
            return  # The jobs' own files are in those folders.
        free = self._database.free_mib()
        allowed = min(limit, max(free, _MIN_MIB))
        self._most_free = max(self._most_free, free)
        has_fallen = self._most_free - free > allowed / 8
        pause = _RESCAN_SECONDS if self._too_large else _SCAN_SECONDS
        if not has_fallen and self._clock.seconds() < self._scanned_at + pause:
            return
        self._most_free, self._scanned_at = free, self._clock.seconds()
        large, unreadable = await deferToThread(self._scan, allowed << 20)
        self._too_large &= large | unreadable
        suspects = large | self._too_large
        if has_fallen:
            suspects |= unreadable
        for account in suspects - self._trimming:
            self._trimming.add(account)
            in_background(self._trim(account, allowed << 20, is_large=account in large))

    def _scan(self, limit: int) -> tuple[set[str], set[str]]:
        """Return the accounts whose folders are larger than the limit, and those whose folders cannot be read."""
        large, unreadable = set(), set()
        for folder in self._root.iterdir():
            try:
                if measure(str(folder), limit) > limit:
                    large.add(folder.name)
            except OSError:
                unreadable.add(folder.name)
        return large, unreadable

    async def _trim(self, account: str, allowed: int, *, is_large: bool) -> None:
        question = TrimRecords(str(records_dir(account, self._config)), allowed)
        try:
            size, was_trimmed = await self._agents.ask(account, question, tuple[int, bool])
            if was_trimmed and account not in self._too_large:
                audit("account.trimmed", account=account, mib_left=size >> 20)
            is_large = size > self._config.limits.account_mib << 20
        except JobError:
            is_large = is_large or account in self._too_large
        finally:
            self._trimming.remove(account)
        if is_large:
            self._too_large.add(account)
        else:
            self._too_large.discard(account)
