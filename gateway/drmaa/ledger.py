"""The jobs of an open session, from their submission until they are reaped."""

import time
from collections import deque
from collections.abc import Sequence
from threading import RLock

from gateway.client import Client, JobRecord, Order, Refused, Request, Until, collect
from gateway.drmaa import errors
from jobmanagers.faults import Cause
from jobmanagers.states import ENDED

_NEWCOMER_SECONDS = 2  # how soon a wait for any job takes in one that another thread submits


class Ledger:
    """Threads may share it. A job's files are fetched before anyone is told that it has ended."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._lock = RLock()
        self._unreaped: dict[str, None] = {}
        self._undelivered: dict[str, Request] = {}
        self._ended: deque[JobRecord] = deque()  # seen by a wait for any job, which gives one at a time

    def submit(self, requests: Sequence[Request]) -> list[str]:
        ids = [job.id for job in self.client.submit_all(requests)]
        with self._lock:
            self._unreaped |= dict.fromkeys(ids)
            self._undelivered |= zip(ids, requests, strict=True)
        return ids

    def unreaped(self) -> list[str]:
        with self._lock:
            return list(self._unreaped)

    def status(self, job_id: str) -> JobRecord:
        return self._delivered(*self.client.statuses([job_id]))

    def synchronize(self, job_ids: Sequence[str], timeout: float | None) -> list[JobRecord]:
        return [self._delivered(job) for job in self.client.wait_all(job_ids, timeout)]

    def deliver_ended(self) -> None:
        if self._undelivered:
            for job in self.client.statuses(list(self._undelivered)):
                self._delivered(job)

    def reap(self, job_ids: Sequence[str]) -> None:
        with self._lock:
            self.client.control(Order.CLEAN, *job_ids)
            for each in job_ids:
                self._unreaped.pop(each, None)

    def reap_any(self, timeout: float | None) -> JobRecord:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (job := self._reap_one_seen()):
            if not (ids := self.unreaped()):
                raise errors.InvalidJobException("the session has no job left to wait for")
            try:
                jobs = self.client.wait_all(ids, min(end - time.monotonic(), _NEWCOMER_SECONDS), Until.ANY_ENDED)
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
        with self._lock:
            while self._ended:
                if (job := self._ended.popleft()).id in self._unreaped:
                    self.reap([self._delivered(job).id])
                    return job
        return None

    def _delivered(self, job: JobRecord) -> JobRecord:
        with self._lock:
            if job.state in ENDED and job.id in self._undelivered:
                collect(self.client, job.id, self._undelivered[job.id])
                del self._undelivered[job.id]
        return job
