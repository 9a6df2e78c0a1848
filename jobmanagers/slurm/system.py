"""Slurm as a batch system. Its commands and the jobs' folders may block, so all work is done in threads."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from twisted.internet.threads import deferToThread

from infoprovider.errors import PoolError
from infoprovider.model.cluster import Cluster
from infoprovider.slurm.cluster import read_cluster
from infoprovider.slurm.commands import CommandFailed, run
from infoprovider.support.waits import Lock, shielded
from jobmanagers.backend import Backend, ManagerContext
from jobmanagers.batch.progress import Progress, QueueEntry
from jobmanagers.batch.streams import join_copies
from jobmanagers.batch.system import BatchJob, BatchSystem, SchedulerBusy, SchedulerUnreachable, Submitted
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError, describe_error
from jobmanagers.listing import Rows
from jobmanagers.manager import Action, Holder, Outcome
from jobmanagers.slurm import admission, folder, sbatch
from jobmanagers.slurm.backend import SlurmBackend
from jobmanagers.slurm.queue import Row, job_name, list_jobs
from jobmanagers.slurm.reasons import holder, in_words
from jobmanagers.slurm.settings import SlurmSettings
from jobmanagers.slurm.states import entries

T = TypeVar("T")

_MAX_REQUEST_LENGTH = 4000
# For each action: which copies it applies to, and the command that takes their ids.
_ACTIONS: dict[Action, tuple[Callable[[Row], bool], tuple[str, ...]]] = {
    Action.HOLD: (lambda row: row.state == "PENDING", ("scontrol", "uhold")),
    Action.BLOCK_STARTS: (lambda row: row.state == "PENDING", ("scancel", "--state=PENDING")),
    Action.RELEASE: (lambda row: not row.is_over and holder(row) is Holder.OWNER, ("scontrol", "release")),
    Action.SUSPEND: (lambda row: row.state == "RUNNING", ("scancel", "--full", "--signal=STOP")),
    Action.RESUME: (lambda row: row.state == "STOPPED", ("scancel", "--full", "--signal=CONT")),
}


class SlurmSystem(BatchSystem):
    title = "Slurm"

    def __init__(self, context: ManagerContext, settings: SlurmSettings) -> None:
        super().__init__()
        self._context = context
        self._settings = settings
        self._own_view: Cluster | None = None
        self._news: dict[str, list[Row]] = {}  # what the next `list_queue` need not ask for
        self._changing = Lock()

    def reconfigure(self, backend: Backend, software: dict[str, str]) -> None:
        self._settings = cast(SlurmBackend, backend).settings

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        binary = admission.check_files(job) if files_ready else None
        if cluster := self._context.pool().cluster:
            with suppress(SchedulerBusy):
                admission.place(job, binary, cluster, self._settings)

    async def submit(self, job: BatchJob, text: str) -> Submitted:
        slurm_id, request = await self._change(partial(self._submit, job))
        name, copies = job_name(job.id, job.description.run_id), folder.copies(job.description)
        reason = "JobHeldUser" if job.description.starts_held else "None"
        self._news[job.id] = [Row(name, slurm_id, str(copy), "PENDING", reason) for copy in range(copies)]
        return Submitted(" ".join(request)[:_MAX_REQUEST_LENGTH])

    def _submit(self, job: BatchJob) -> tuple[str, list[str]]:
        binary = admission.check_files(job.description)
        target = admission.place(job.description, binary, self._cluster(), self._settings)
        return sbatch.submit(self._settings, job.id, job.description, target)

    async def find(self, job: BatchJob) -> Submitted | None:
        def was_submitted() -> bool:
            with suppress(FileNotFoundError):
                return bool(_rows(job, self._list_now())) or folder.has_started(job.description)
            return False

        return Submitted() if await self._change(was_submitted) else None

    def note_rows(self, jobs: Mapping[str, Rows]) -> None:
        self._news |= {job_id: [Row(*cells) for cells in rows] for job_id, rows in jobs.items()}

    async def list_queue(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        """Ask Slurm only if the site's listing has not just brought the rows of all these jobs."""
        rows = {job.id: _of_this_run(job, self._news.pop(job.id, [])) for job in jobs.values()}
        if not (rows and all(rows.values())):
            own = await _in_thread(self._list_now)
            rows = {job.id: _rows(job, own) for job in jobs.values()}
        # Much of a job's end is known only from its folder. A cancel needs none of that.
        for job in jobs.values():
            if any(row.is_over and row.state != "CANCELLED" for row in rows[job.id]):
                await self._context.wait_for_home(job.description)

        def read() -> dict[str, list[QueueEntry]]:
            return {job.id: self._entries(job, rows[job.id]) for job in jobs.values() if rows[job.id]}

        return await _in_thread(read)

    async def read_history(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        return await _in_thread(lambda: {job.id: self._entries(job, []) for job in jobs.values()})

    async def was_forgotten(self, job: BatchJob) -> bool:
        """A controller that is killed loses the jobs of its last seconds. Otherwise Slurm has ended the job."""

        def has_restarted_since() -> bool:
            with suppress(FileNotFoundError):
                submitted_at = job.record.stat().st_mtime
                started = re.search(
                    r"^BOOT_TIME += (\d+)", run(self._settings, "scontrol", "show", "config"), re.MULTILINE
                )
                return bool(started and int(started[1]) + 1 >= submitted_at) and not folder.has_started(job.description)
            return False

        return await _in_thread(has_restarted_since)

    async def remove(self, job: BatchJob, reason: str) -> bool:
        return await self.remove_group([job], reason)

    async def remove_group(self, jobs: Sequence[BatchJob], reason: str) -> bool:
        def remove() -> bool:
            listing = self._list_now()
            ids = [{row.arrayjobid for row in _rows(job, listing) if not row.is_over} for job in jobs]
            if any(ids):
                # One of them may have ended meanwhile. If Slurm is down instead, this second listing raises.
                try:
                    run(self._settings, "scancel", *sorted(set().union(*ids)))
                except CommandFailed:
                    listing = self._list_now()
                    if any(row.state in ("PENDING", "RUNNING") for job in jobs for row in _rows(job, listing)):
                        raise
            for job in jobs:
                folder.forbid_start(job.description)
            return all(ids)

        for job in jobs:
            self._news.pop(job.id, None)
        return await self._change(remove)

    async def act(self, job: BatchJob, action: Action) -> bool:
        applies_to, command = _ACTIONS[action]

        def act() -> bool:
            rows = _rows(job, self._list_now())
            # Slurm would say that it holds a running job, and let it run on.
            if action is Action.HOLD and not all(row.state == "PENDING" or row.is_over for row in rows):
                return False
            if ids := [row.id for row in rows if applies_to(row)]:
                with suppress(CommandFailed):
                    run(self._settings, *command, ",".join(ids))
                    return True
                return False
            return action is Action.BLOCK_STARTS

        return await self._change(act)

    async def explain(self, job: BatchJob) -> str:
        rows = _rows(job, await _in_thread(self._list_now))
        return next((in_words(row) for row in rows if row.state == "PENDING"), "")

    def track(self, job: BatchJob) -> Progress:
        return Progress(job.description, folder.copies(job.description))

    def collect_results(self, job: JobDescription, outcome: Outcome) -> Outcome:
        try:
            join_copies(job, folder.stream_parts(job))
        except JobError as error:
            return replace(outcome, fault=outcome.fault or error.fault)
        return outcome

    def _entries(self, job: BatchJob, rows: list[Row]) -> list[QueueEntry]:
        return list(entries(job.description, rows, self._cluster()))

    def _cluster(self) -> Cluster:
        """Return the gateway's view of the cluster. Until it has a whole one, read the cluster here."""
        cluster = self._context.pool().cluster
        if cluster and not cluster.is_starting:
            return cluster
        if self._own_view is None or self._own_view.is_starting:
            self._own_view = read_cluster(self._settings)
        return self._own_view

    def _list_now(self) -> dict[str, list[Row]]:
        """Return the rows of this account's jobs, by their names in Slurm."""
        return {rows[0].name: rows for rows in list_jobs(self._settings, [str(os.geteuid())]).values()}

    async def _change(self, work: Callable[[], T]) -> T:
        """Run one change at a time. A thread cannot be cancelled, so a removal must wait for an sbatch in flight."""
        return await shielded(self._changing.run(_in_thread, work))


def _rows(job: BatchJob, listing: Mapping[str, list[Row]]) -> list[Row]:
    return listing.get(job_name(job.id, job.description.run_id), [])


def _of_this_run(job: BatchJob, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.name == job_name(job.id, job.description.run_id)]


async def _in_thread(work: Callable[[], T]) -> T:
    try:
        return await deferToThread(work)
    except PoolError as error:
        raise SchedulerUnreachable(f"Slurm does not answer: {error}") from None
    except OSError as error:
        raise SchedulerUnreachable(f"the job's folder cannot be read: {describe_error(error)}") from None
