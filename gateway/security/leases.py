"""Leases pool accounts to identities. An account never passes to someone else while a job's files are in it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.security import gridmapdir
from gateway.security.gridmapdir import PoolAccount
from gateway.security.principal import Principal
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError

log = Logger()


class StoredJobs(Protocol):
    """What the access rules need to know of the stored jobs."""

    async def owners(self, account: str, besides: str = "") -> list[str]:
        """Return the identities whose jobs still have files in the account."""

    async def submitters(self, owner: str) -> list[tuple[Principal, str]]:
        """Return each principal and account with which the owner has jobs that still have files."""

    async def last_principal(self, owner: str) -> Principal | None:
        """Return who submitted the owner's newest job that has FQANs or a token's groups."""


@dataclass(frozen=True)
class Lease:
    """A leased account, as the admin sees it."""

    account: str
    holder: str
    used_at: float
    has_jobs: bool


class Leases:
    """Finds each identity's account in a pool. A lease is freed only when the admin asks."""

    def __init__(self, jobs: StoredJobs) -> None:
        self._jobs = jobs
        self._lock = Lock()
        self._cache: dict[tuple[str, str], str] = {}  # by identity and pool

    def forget(self) -> None:
        """Look at the gridmapdir again for each identity's next request."""
        self._cache = {}

    async def account(self, folder: Path | None, pool: str, identity: str, reserved: Collection[str]) -> str:
        """Return the identity's account in the pool, and lease one if need be. Raises `JobError`.

        An account in `reserved` is not given, even to someone who has a lease of it.
        """
        if account := self._cache.get((identity, pool)):
            return account
        if folder is None:
            raise JobError(Cause.UNAVAILABLE, f"the site has no gridmapdir for the pool {pool}; its admin must set one")
        async with self._lock:
            if not (account := self._cache.get((identity, pool))):
                try:
                    account = await self._find_or_take(folder, pool, identity, reserved)
                except OSError as error:
                    log.error("The gridmapdir cannot be used; run gridgate check: {error}", error=error)
                    message = f"the site cannot lease an account of the pool {pool}; its admin must fix the gridmapdir"
                    raise JobError(Cause.UNAVAILABLE, message) from None
                self._cache[identity, pool] = account
        return account

    async def keep(self, folder: Path, reserved: Collection[str]) -> None:
        """Mark the leases of accounts with jobs as used, so that no clean-up script takes them. Restore a lost one."""
        async with self._lock:
            try:
                for account in await deferToThread(gridmapdir.read_accounts, folder):
                    owners = await self._jobs.owners(account.name)
                    if owners and account.leases:
                        await deferToThread(gridmapdir.touch, folder, account.name)
                    elif owners and account.name not in reserved:
                        await deferToThread(gridmapdir.take, folder, account.name, owners[0])
            except OSError as error:
                log.warn("The leases cannot be kept up; run gridgate check: {error}", error=error)

    async def current(self, folder: Path) -> list[Lease]:
        """Return all leases. Raises OSError."""
        accounts = await deferToThread(gridmapdir.read_accounts, folder)
        return [await self._describe(folder, account) for account in accounts if account.leases]

    async def free(self, folder: Path, names: Collection[str], unused_since: float) -> list[Lease]:
        """Free those of the accounts that have no jobs and have not been used since then. Raises OSError."""
        freed = []
        async with self._lock:
            self.forget()
            for account in await deferToThread(gridmapdir.read_accounts, folder):
                if account.name in names and account.leases:
                    lease = await self._describe(folder, account)
                    if not lease.has_jobs and lease.used_at <= unused_since:
                        await deferToThread(gridmapdir.release, folder, account)
                        freed.append(lease)
        return freed

    async def _describe(self, folder: Path, account: PoolAccount) -> Lease:
        used_at = await deferToThread(gridmapdir.last_use, folder, account.name)
        has_jobs = bool(await self._jobs.owners(account.name))
        return Lease(account.name, gridmapdir.holder_of(account.leases[0]), used_at, has_jobs)

    async def _find_or_take(self, folder: Path, pool: str, identity: str, reserved: Collection[str]) -> str:
        held, free = await deferToThread(read_pool, folder, pool, identity, reserved)
        if held is None:
            return await self._take(folder, pool, identity, free)
        if await self._has_others_jobs(held, identity):
            message = (
                f"{held} is leased to {identity}, but still has someone else's jobs; the site's admin must fix that"
            )
            raise JobError(Cause.UNAVAILABLE, message)
        await deferToThread(gridmapdir.touch, folder, held)
        return held

    async def _take(self, folder: Path, pool: str, identity: str, free: list[str]) -> str:
        """Lease one of the free accounts. Someone whose lease was removed gets back the account that has their jobs."""
        own = [account for account in free if identity in await self._jobs.owners(account)]
        for account in (*own, *free):
            if await self._has_others_jobs(account, identity):
                continue
            if await deferToThread(gridmapdir.take, folder, account, identity):
                log.info("The account {account} is leased to {identity!r}", account=account, identity=identity)
                self._cache = {key: leased for key, leased in self._cache.items() if leased != account}
                return account
        message = f"the pool {pool} has no free account for {identity}; the site's admin must add some"
        raise JobError(Cause.NOT_AUTHORISED, message)

    async def _has_others_jobs(self, account: str, identity: str) -> bool:
        others = await self._jobs.owners(account, besides=identity)
        return any(gridmapdir.identity_key(other) != gridmapdir.identity_key(identity) for other in others)


def read_pool(folder: Path, pool: str, identity: str, reserved: Collection[str]) -> tuple[str | None, list[str]]:
    """Return the account that the identity holds in a pool, and the free ones. Blocks, and raises OSError."""
    accounts = [account for account in gridmapdir.read_accounts(folder) if gridmapdir.in_pool(account.name, pool)]
    accounts = [account for account in accounts if account.name not in reserved]
    held = [account for account in accounts if account.holders == {gridmapdir.identity_key(identity)}]
    # With a groupmapfile, LCMAPS leases one account for each set of groups. The one with the fewest groups is used.
    held.sort(key=lambda account: min(lease.count(":") for lease in account.leases))
    free = [account.name for account in accounts if not account.leases]
    return held[0].name if held else None, free
