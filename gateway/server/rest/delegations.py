"""Proxies that callers delegate ahead of their jobs, and renew under the same id."""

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

TOKEN = "token"  # the id that stands for any delegated token, none of which is kept


def is_proxy(id: str | None) -> TypeGuard[str]:
    return id not in (None, TOKEN)


class DelegationStore(AsyncService):
    """One that has expired can still be renewed, for as long as jobs are remembered."""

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
        if not self.has(owner, id):
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"you have no delegation {id[:40]} here")

    async def proxy(self, owner: str, id: str | None) -> str | None:
        if not is_proxy(id):
            return None
        rows = await self._database.read("SELECT record FROM delegations WHERE id = ? AND owner = ?", id, owner)
        self.check(owner, id)
        if not rows or self._expiries[owner][id] < time.time():
            raise JobError(Cause.PROXY_EXPIRED, f"the proxy of the delegation {id} has expired; renew it")
        return str(rows[0][0])

    async def keep(self, owner: str, id: str, proxy: Credential) -> None:
        theirs = self._expiries[owner]
        theirs.pop(id, None)
        theirs[id] = proxy.expires
        row = id, owner, proxy.expires, proxy.pem
        self._database.write(("delegation", id), "INSERT OR REPLACE INTO delegations VALUES (?, ?, ?, ?)", *row)
        # HTCondor delegates for each job, and never deletes. A job has its own copy of the proxy.
        if len(theirs) > self._config.limits.jobs_per_identity:
            self.delete(owner, next(iter(theirs)))
        await self._database.saved()

    def delete(self, owner: str, id: str) -> None:
        del self._expiries[owner][id]
        self._database.write(("delegation", id), "DELETE FROM delegations WHERE id = ?", id)

    async def expire(self) -> None:
        before = time.time() - self._config.gateway.retention_seconds
        for owner, theirs in self._expiries.items():
            for id in [id for id, expires in theirs.items() if expires < before]:
                self.delete(owner, id)
