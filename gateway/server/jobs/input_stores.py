"""Knows which owners have stored inputs in which accounts, and has the agents keep each store within its limits."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import cast

from gateway.agent.messages import LinkInputs, TrimStore
from gateway.config import Config
from gateway.model.encoding import decode, encode
from gateway.model.request import is_url
from gateway.security.access import Access
from gateway.security.principal import Principal
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic, ServiceTree
from infoprovider.support.values import replace
from jobmanagers.faults import JobError
from jobmanagers.states import State

_SWEEP_SECONDS = 2
_RETRY_SECONDS = 600  # after a failure, and while a ban stands
_LONGEST_SECONDS = 24 * 3600  # between trims, so that new limits and a filling disk are noticed
_TRIMS_IN_A_SWEEP = 10  # each may start an agent


@dataclass(frozen=True)
class StoreRecord:
    """What is saved about one owner's store in one account."""

    account: str
    owner: str
    principals: tuple[Principal, ...]  # one for each role and authority under which it was used
    trim_at: float


class InputStores(ServiceTree):
    """Trims a store soon after each use, and when its oldest file expires. A ban stops that."""

    def __init__(
        self,
        clock: Clock,
        config: Config,
        database: Database,
        jobs: JobStore,
        lifecycle: Lifecycle,
        agents: Agents,
        access: Access,
    ) -> None:
        super().__init__(Periodic(clock, _SWEEP_SECONDS, self._sweep))
        self._config = config
        self._database = database
        self._jobs = jobs
        self._lifecycle = lifecycle
        self._agents = agents
        self._access = access
        # These are all by folder.
        self._records: dict[str, StoreRecord] = {}
        self._due: dict[str, float] = {}
        self._uploads = Counter[str]()  # that are in progress
        self._trimming: set[str] = set()
        self._on_full_disk: set[str] = set()
        self._folders: defaultdict[str, set[str]] = defaultdict(set)  # by account
        lifecycle.subscribe(self._on_change)

    async def start(self) -> None:
        for folder, text in await self._database.read("SELECT folder, record FROM input_stores"):
            with self._database.setting_aside("input_stores", "folder", folder):
                record = self._records[folder] = decode(text, StoreRecord)
                self._due[folder] = record.trim_at
                self._folders[record.account].add(folder)
        await super().start()

    def owners(self, account: str) -> set[str]:
        """Return the identities that have a store in the account."""
        return {self._records[folder].owner for folder in self._folders.get(account, ())}

    @asynccontextmanager
    async def using(self, job: Job, folder: str) -> AsyncIterator[None]:
        """Let the caller put files into a store. Its record is saved first, so that no crash can leave them there."""
        self._uploads[folder] += 1
        try:
            self._note_use(job, folder)
            await self._database.saved()
            yield
        finally:
            self._uploads -= Counter([folder])
            self._note_use(job, folder)

    def note_full_disk(self, job: Job) -> None:
        """Have the stores in a job's account drop all that no job has, because an upload has found no room."""
        for folder in self._folders.get(job.account, ()):
            self._on_full_disk.add(folder)
            self._due[folder] = 0

    def _on_change(self, old: Job, job: Job) -> None:
        if not (folder := job.request.input_store) or job.state is old.state:
            return
        if old.state is State.PREPARING and any(is_url(each.source) for each in job.request.staging.fetch):
            self._note_use(job, folder)
        if job.has_ended and folder in self._records:
            self._due[folder] = 0
            is_kept = not (job.unwanted or self._lifecycle.is_evidence(job))
            if job.state is State.DONE and job.request.staging.uploads and is_kept:
                in_background(self._link_inputs(job, folder))

    async def _link_inputs(self, job: Job, folder: str) -> None:
        with suppress(JobError):
            await self._agents.call(job.account, LinkInputs(folder, job.request.description.directory))

    def _note_use(self, job: Job, folder: str) -> None:
        record = self._records.get(folder) or StoreRecord(job.account, job.owner, (), time.time())
        if _role(job.principal) not in map(_role, record.principals):
            self._save(folder, replace(record, principals=(*record.principals, job.principal)))
        self._due[folder] = 0

    async def _sweep(self) -> None:
        now = time.time()
        due = [folder for folder, when in self._due.items() if when <= now and folder not in self._trimming]
        for folder in due[:_TRIMS_IN_A_SWEEP]:
            # It goes to the end of the line. A use from now on makes it due again.
            del self._due[folder]
            self._due[folder] = now + _RETRY_SECONDS
            if not any(map(self._access.ordered_ban, self._records[folder].principals)):
                self._trimming.add(folder)
                in_background(self._trim(folder))

    async def _trim(self, folder: str) -> None:
        record, settings = self._records[folder], self._config.storage
        has_jobs, is_full = record.owner in self._jobs.live_by_owner, folder in self._on_full_disk
        self._on_full_disk.discard(folder)
        question = TrimStore(folder, settings.store_mib << 20, settings.store_seconds, has_jobs, is_full)
        try:
            seconds = await self._agents.ask(record.account, question, cast(type[float | None], float | None))
        except JobError:
            # The account may have been deleted, and that must not keep the record for ever.
            if time.time() < record.trim_at + self._config.gateway.retention_seconds:
                return
            seconds = None
        finally:
            self._trimming.remove(folder)
        was_used = folder in self._uploads or not self._due[folder]
        if seconds is None and not was_used:
            self._forget(folder)
        elif seconds is not None:
            if was_used:  # The answer is out of date, also for the next server.
                seconds = 0
            trim_at = time.time() + min(_LONGEST_SECONDS, max(0.0, seconds))
            self._save(folder, replace(self._records[folder], trim_at=trim_at))
            self._due[folder] = 0 if was_used else trim_at

    def _save(self, folder: str, record: StoreRecord) -> None:
        self._records[folder] = record
        self._folders[record.account].add(folder)
        statement = "INSERT OR REPLACE INTO input_stores VALUES (?, ?)"
        self._database.write(("input store", folder), statement, folder, encode(record).decode())

    def _forget(self, folder: str) -> None:
        self._folders[self._records.pop(folder).account].remove(folder)
        del self._due[folder]
        self._database.write(("input store", folder), "DELETE FROM input_stores WHERE folder = ?", folder)


def _role(principal: Principal) -> tuple[set[str], set[str]]:
    """Return what a ban can name, besides the identity."""
    return set(principal.fqans), {certificate.issuer for certificate in principal.certificates}
