"""Proxies and tokens that callers delegate before they submit jobs, and later renew under the same id."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

from gateway.config import Config
from gateway.model.request import is_proxy
from gateway.security.proxies import Credential
from gateway.server.jobs.database import Database
from gateway.server.rest.exchange import HttpError
from infoprovider.support.services import AsyncService
from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class Delegation:
    """What is kept in memory of a delegation. The credential itself is only in the store."""

    expires: float
    is_token: bool


class DelegationStore(AsyncService):
    """The delegations, by owner and id. An expired one can still be renewed during the retention time."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database = database
        self._config = config
        self._known: defaultdict[str, dict[str, Delegation]] = defaultdict(dict)  # by owner and id, oldest first

    async def start(self) -> None:
        rows = await self._database.read("SELECT id, owner, expires, substr(record, 1, 16) FROM delegations")
        for id, owner, expires, start in rows:
            with self._database.setting_aside("delegations", "id", id):
                self._known[owner][id] = Delegation(float(expires), not is_proxy(start))

    def of(self, owner: str) -> Mapping[str, Delegation]:
        """Return the owner's delegations, by id."""
        return self._known.get(owner, {})

    def find(self, owner: str, id: str) -> Delegation:
        """Return one of the owner's delegations, or raise a 404 error."""
        if id not in self.of(owner):
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"you have no delegation {id[:40]} here")
        return self._known[owner][id]

    async def read(self, owner: str, id: str) -> str:
        """Return the proxy in PEM, or the token, even if it has expired."""
        self.find(owner, id)
        rows = await self._database.read("SELECT record FROM delegations WHERE id = ? AND owner = ?", id, owner)
        if not rows:
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"the delegation {id} has just been deleted")
        with self._database.setting_aside("delegations", "id", id):
            return _checked(rows[0][0])
        self._known[owner].pop(id, None)
        raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"the delegation {id} was damaged; delegate again")

    async def credential(self, owner: str, id: str | None) -> str | None:
        """Return the credential to give a job, or None if there is no `id`. Raises `JobError` for an expired proxy.

        A token is given at any age: clients delegate their short-lived ones even for jobs that transfer nothing.
        """
        if id is None:
            return None
        credential, delegation = await self.read(owner, id), self.find(owner, id)
        if not delegation.is_token and delegation.expires < time.time():
            raise JobError(Cause.PROXY_EXPIRED, f"the proxy of the delegation {id} has expired; renew it")
        return credential

    async def save(self, owner: str, id: str, credential: str, expires: float) -> None:
        """Store a new or renewed credential. If the owner then has too many, remove the oldest."""
        known = self._known[owner]
        known.pop(id, None)
        known[id] = Delegation(expires, not is_proxy(credential))
        row = id, owner, expires, credential
        self._database.write(("delegation", id), "INSERT OR REPLACE INTO delegations VALUES (?, ?, ?, ?)", *row)
        # HTCondor delegates for each job, and never deletes. A job has its own copy of the proxy.
        if len(known) > self._config.limits.jobs_per_identity:
            self._remove(owner, next(iter(known)))
        await self._database.saved()

    async def delete(self, owner: str, id: str) -> None:
        self.find(owner, id)
        self._remove(owner, id)
        await self._database.saved()

    def _remove(self, owner: str, id: str) -> None:
        del self._known[owner][id]
        self._database.write(("delegation", id), "DELETE FROM delegations WHERE id = ?", id)

    async def expire(self) -> None:
        """Remove the delegations that expired more than the retention time ago."""
        before = time.time() - self._config.gateway.retention_seconds
        for owner, known in self._known.items():
            for id in [id for id, delegation in known.items() if delegation.expires < before]:
                self._remove(owner, id)


@lru_cache(maxsize=64)
def _checked(credential: object) -> str:
    """Return a stored proxy or token. Raises ValueError if it is a damaged proxy."""
    if not isinstance(credential, str):
        raise ValueError("it is not text")
    if is_proxy(credential) or "PRIVATE KEY" in credential:
        Credential.from_pem(credential.encode())
    return credential
