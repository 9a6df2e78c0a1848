"""The jobs of an open session, from their submission until they are reaped."""

import time
from collections import deque
from collections.abc import Sequence
from threading import RLock

from gateway.client import Client, JobRecord, Order, Refused, Until, collect
from gateway.drmaa import errors
from gateway.drmaa.submission import submit
from gateway.drmaa.template import JobTemplate
from jobmanagers.faults import Cause
from jobmanagers.states import ENDED

_RECHECK_SECONDS = 2  # how soon a wait for any job notices one that another thread submits


class Ledger:
    """A session's jobs. Threads may share it. A job's files are fetched before its end is reported."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._lock = RLock()
        self._unreaped: dict[str, None] = {}
        self._fetched_ids: set[str] = set()
        self._incomplete: set[str] = set()  # jobs with something that cannot be fetched
        self._ended: deque[JobRecord] = deque()  # seen by a wait for any job, which gives one at a time

    def submit(self, template: JobTemplate, indices: range | None = None) -> list[str]:
        """Submit a job, or a bulk job with these indices, and return the ids."""
        ids = submit(self.client, template, indices)
        with self._lock:
            self._unreaped |= dict.fromkeys(ids)
        return ids

    def unreaped(self) -> list[str]:
        with self._lock:
            return list(self._unreaped)

    def status(self, job_id: str) -> JobRecord:
        """Return a job's record. If it was submitted from this machine and has ended, first fetch its files."""
        (job,) = self.client.statuses([job_id])
        # To ask about a job that was submitted elsewhere is no reason to write its files here.
        if job.state in ENDED and self.client.receipts.load(job):
            self._fetch_if_ended(job)
        return job

    def synchronize(self, job_ids: Sequence[str], timeout: float | None) -> list[JobRecord]:
        """Wait for jobs to end, fetch their files, and return their records."""
        return [self._fetch_if_ended(job) for job in self.client.wait_all(job_ids, timeout)]

    def fetch_ended(self) -> None:
        """Fetch the files of every job that has ended."""
        for job in self.client.statuses([each for each in self.unreaped() if each not in self._fetched_ids]):
            self._fetch_if_ended(job)

    def reap(self, job_ids: Sequence[str]) -> None:
        """Forget jobs, and remove them from the gateway unless some of their files could not be fetched."""
        with self._lock:
            self.client.control(Order.CLEAN, *(each for each in job_ids if each not in self._incomplete))
            for job_id in job_ids:
                self._unreaped.pop(job_id, None)
                self._fetched_ids.discard(job_id)
                if job_id in self._incomplete:
                    self.client.warn(f"job {job_id} is left at the gateway, for `gridgate cancel --remove`")

    def reap_any(self, timeout: float | None) -> JobRecord:
        """Wait for any job to end, reap it, and return its record."""
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (job := self._reap_one_seen()):
            if not (ids := self.unreaped()):
                raise errors.InvalidJobException("the session has no job left to wait for")
            try:
                jobs = self.client.wait_all(ids, min(end - time.monotonic(), _RECHECK_SECONDS), Until.ANY_ENDED)
                self._ended.extend(each for each in jobs if each.state in ENDED)
            except TimeoutError:
                if time.monotonic() >= end:
                    raise
            except Refused as refusal:
                # Another thread may have reaped one of them meanwhile.
                if refusal.fault.cause is not Cause.UNKNOWN_JOB or set(ids) <= set(self.unreaped()):
                    raise
        return job

    def _reap_one_seen(self) -> JobRecord | None:
        """Reap and return a job that has already been seen to end, if there is one."""
        with self._lock:
            while self._ended:
                if (job := self._ended.popleft()).id in self._unreaped:
                    self.reap([self._fetch_if_ended(job).id])
                    return job
        return None

    def _fetch_if_ended(self, job: JobRecord) -> JobRecord:
        """Fetch the job's files, once, if it has ended. Return the same record."""
        with self._lock:
            if job.state in ENDED and job.id not in self._fetched_ids:
                files = collect(self.client, job, streams=True)
                self._fetched_ids.add(job.id)
                if files.skipped:
                    self._incomplete.add(job.id)
                if files.others:
                    self.client.warn(f"files that job {job.id} made are in {files.others_folder}")
        return job
