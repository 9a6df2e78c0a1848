"""Whose jobs are in which account. The access rules ask this before they lease an account or admit a job's owner."""

from collections import defaultdict
from collections.abc import Callable

from gateway.model.encoding import decode
from gateway.security.principal import Principal
from gateway.server.jobs.database import Database, Reader
from gateway.server.jobs.job import Job

_ACCOUNT = "json_extract(record, '$.account')"
_HAS_ROLE = "(json_array_length(record, '$.fqans') OR json_array_length(record, '$.token.groups'))"
_HAS_FILES = "json_extract(record, '$.released') IS NOT 1"
_NEWEST = "ORDER BY submitted_at DESC LIMIT 1"


class AccountUse:
    """Meets the `StoredJobs` protocol. The store has no index of accounts, so each account's owners are in memory."""

    def __init__(self, database: Database, reader: Reader) -> None:
        self._database = database
        self._reader = reader
        self._owners: defaultdict[str, set[str]] = defaultdict(set)  # also those whose jobs have gone since
        self._is_loaded = False
        self.store_owners: Callable[[str], set[str]] = lambda account: set()  # who has stored inputs in an account

    def note(self, _old: Job, job: Job) -> None:
        """Take a saved change of a job."""
        self._owners[job.account].add(job.owner)

    async def owners(self, account: str, besides: str = "") -> list[str]:
        if not self._is_loaded:
            # This reads every record, so it must not hold up the commits.
            query = f"SELECT DISTINCT {_ACCOUNT}, owner FROM jobs"
            for name, owner in await self._reader.run(lambda store: store.execute(query).fetchall()):
                self._owners[name].add(owner)
            self._is_loaded = True
        has_files = f"SELECT 1 FROM jobs WHERE owner = ? AND {_ACCOUNT} = ? AND {_HAS_FILES}"
        possible = sorted(self._owners.get(account, set()) - {besides})
        with_jobs = [owner for owner in possible if await self._database.read(f"{has_files} {_NEWEST}", owner, account)]
        return with_jobs + sorted(self.store_owners(account) - {besides, *with_jobs})

    async def submitters(self, owner: str) -> list[tuple[Principal, str]]:
        kind = "json_extract(record, '$.account', '$.fqans', '$.certificates')"
        return [(job.principal, job.account) for job in await self._jobs(owner, f"{_HAS_FILES} GROUP BY {kind}")]

    async def last_principal(self, owner: str) -> Principal | None:
        return next((job.principal for job in await self._jobs(owner, f"{_HAS_ROLE} {_NEWEST}")), None)

    async def _jobs(self, owner: str, condition: str) -> list[Job]:
        jobs = []
        query = f"SELECT id, record FROM jobs WHERE owner = ? AND {condition}"
        for job_id, record in await self._database.read(query, owner):
            with self._database.setting_aside("jobs", "id", job_id):
                jobs.append(decode(record, Job))
        return jobs
