"""Proxies that callers delegate before they submit jobs, and later renew under the same id."""

import time
from collections import defaultdict
from http import HTTPStatus
from typing import TypeGuard

from gateway.config import Config
from gateway.security.proxies import Credential
from gateway.server.jobs.database import Database
from gateway.server.rest.exchange import HttpError
from infoprovider.support.services import AsyncService
from jobmanagers.faults import Cause, JobError

TOKEN = "token"  # the id of every delegated token; tokens are not stored


def is_proxy(id: str | None) -> TypeGuard[str]:
    """Return whether a delegation id names a proxy, and not a token or nothing."""
    return id not in (None, TOKEN)


class DelegationStore(AsyncService):
    """The delegated proxies, by owner and id. An expired one can still be renewed during the retention time."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database = database
        self._config = config
        self._expiries: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by owner and id, oldest first

    async def start(self) -> None:
        for id, owner, expires in await self._database.read("SELECT id, owner, expires FROM delegations"):
            self._expiries[owner][id] = expires

    def ids(self, owner: str) -> list[str]:
        return list(self._expiries.get(owner, ()))

    def has(self, owner: str, id: str | None) -> bool:
        return id in self._expiries.get(owner, ())

    def check(self, owner: str, id: str) -> None:
        """Raise a 404 error unless the owner has this delegation."""
        if not self.has(owner, id):
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"you have no delegation {id[:40]} here")

    async def proxy(self, owner: str, id: str | None) -> str | None:
        """Return the delegation's proxy as PEM, or None if `id` names no proxy. Raise if it is unknown or expired."""
        if not is_proxy(id):
            return None
        rows = await self._database.read("SELECT record FROM delegations WHERE id = ? AND owner = ?", id, owner)
        self.check(owner, id)
        if not rows or self._expiries[owner][id] < time.time():
            raise JobError(Cause.PROXY_EXPIRED, f"the proxy of the delegation {id} has expired; renew it")
        return str(rows[0][0])

    async def save(self, owner: str, id: str, proxy: Credential) -> None:
        """Store a new or renewed proxy. If the owner then has too many, remove the oldest."""
        expiries = self._expiries[owner]
        expiries.pop(id, None)
        expiries[id] = proxy.expires
        row = id, owner, proxy.expires, proxy.pem
        self._database.write(("delegation", id), "INSERT OR REPLACE INTO delegations VALUES (?, ?, ?, ?)", *row)
        # HTCondor delegates for each job, and never deletes. A job has its own copy of the proxy.
        if len(expiries) > self._config.limits.jobs_per_identity:
            self._remove(owner, next(iter(expiries)))
        await self._database.saved()

    async def delete(self, owner: str, id: str) -> None:
        self.check(owner, id)
        self._remove(owner, id)
        await self._database.saved()

    def _remove(self, owner: str, id: str) -> None:
        del self._expiries[owner][id]
        self._database.write(("delegation", id), "DELETE FROM delegations WHERE id = ?", id)

    async def expire(self) -> None:
        """Remove the proxies that expired more than the retention time ago."""
        before = time.time() - self._config.gateway.retention_seconds
        for owner, expiries in self._expiries.items():
            for id in [id for id, expires in expiries.items() if expires < before]:
                self._remove(owner, id)
