"""Follows the jobs that are in a scheduler, so that their accounts need no agent until something happens.

There are two sources of news: a job's record file changes, or a listing of the whole queue differs from the store.
Neither changes a job. The job is given to its agent, which finds out what has happened, as the job's account.
"""

from collections import defaultdict
from functools import partial

from gateway.agent.messages import Listed
from gateway.config import Config
from gateway.security.accounts import records_dir
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.poller import Poller
from gateway.server.jobs.record_watcher import Folder, RecordWatcher
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from jobmanagers.arrays import array_id_of
from jobmanagers.backends import instances_of
from jobmanagers.listing import Rows


class Tracker(AsyncService):
    def __init__(self, reactor: Reactor, config: Config, store: JobStore, lifecycle: Lifecycle, agents: Agents) -> None:
        self._reactor = reactor
        self._config = config
        self._store = store
        self._lifecycle = lifecycle
        self._agents = agents
        self._pollers: dict[str, Poller] = {}  # by job manager
        self._watcher = RecordWatcher(reactor, self._on_record, self._poll_now)
        lifecycle.subscribe(lambda _, job: self._note(job))

    async def start(self) -> None:
        """Take up the stored jobs. Only those that need an agent now are given to one."""
        for job in self._store.live.values():
            self._note(job)
            # A job whose job manager the site no longer has must be told so.
            if not (job.can_rest and job.manager in self._pollers):
                self._lifecycle.attend(job)
        self._lifecycle.start_waiting_jobs()

    async def stop(self) -> None:
        self._watcher.close()
        for poller in self._pollers.values():
            await poller.stop()

    def reconfigure(self) -> None:
        """Drop the pollers that have no jobs. Only their schedulers can have been moved or removed."""
        for manager, poller in list(self._pollers.items()):
            if not poller.has_jobs:
                in_background(self._pollers.pop(manager).stop())
                self._agents.note_listing(manager, "")

    def _note(self, job: Job) -> None:
        if not self.running:
            return
        if job.is_in_scheduler and job.manager not in self._pollers:
            self._add_poller(job.manager)
        if poller := self._pollers.get(job.manager):
            poller.note(job)
            if job.is_in_scheduler and (folder := (job.account, job.manager)) not in self._watcher.paths:
                self._watcher.add(folder, records_dir(job.account, self._config) / job.manager)

    def _add_poller(self, manager: str) -> None:
        if backend := instances_of(self._config.backends()).get(manager):
            lister, outage = backend.create_lister(self._reactor), partial(self._agents.note_listing, manager)
            self._pollers[manager] = Poller(self._reactor, lister, partial(self._wake, manager), outage)

    def _poll_now(self) -> None:
        for poller in self._pollers.values():
            poller.hurry()

    def _on_record(self, folder: Folder, job_id: str) -> None:
        # A task that has no record in the store yet is news for its array.
        job = self._store.live.get(job_id) or self._store.live.get(array_id_of(job_id))
        if job is None or (job.account, job.manager) != folder or not job.is_with_manager:
            return
        poller = self._pollers.get(job.manager)
        if self._agents.has_job(job):
            self._agents.keep_awake(job.account)
        elif poller and poller.lister.is_news(self._watcher.read_end(folder, job_id)):
            self._lifecycle.attend(job)

    def _wake(self, manager: str, jobs: list[tuple[Job, Rows]]) -> None:
        by_account: defaultdict[str, dict[str, Rows]] = defaultdict(dict)
        for job, rows in jobs:
            if (latest := self._store.live.get(job.id)) and latest.is_with_manager:
                self._lifecycle.attend(latest)
                by_account[job.account][job.id] = rows
        for account, listed in by_account.items():
            self._store.once_saved(partial(self._agents.tell, account, Listed(manager, listed)))
