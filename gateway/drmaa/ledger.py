"""The jobs of an open session, from their submission until they are reaped."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from threading import RLock

from gateway.client import Client, JobError, JobRecord, Order, Refused, State, Until
from gateway.client.batches import in_batches
from gateway.client.receipts import whole_job
from gateway.client.results import Collector
from gateway.client.tasks import ENDED_TASKS
from gateway.drmaa import errors
from gateway.drmaa.submission import submit
from gateway.drmaa.template import JobTemplate
from gateway.model.documents import FileList
from jobmanagers.arrays import task_id
from jobmanagers.faults import Cause
from jobmanagers.states import ENDED

_RECHECK_SECONDS = 2  # how soon a wait notices the end of a job that it does not watch
_WATCHED = 50  # how many jobs a wait watches: the oldest, which usually end first
_IDS_PER_CALL = 500


class Ledger:
    """A session's jobs. Threads may share it. A job's files are fetched before its end is reported.

    An array's tasks are fetched and removed many at a time, so most waits for one of them need no call.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self._lock = RLock()
        self._unreaped: dict[str, None] = {}  # those that this session submitted
        self._left: dict[str, set[str]] = defaultdict(set)  # the same, by the id of their array
        self._ended: dict[str, JobRecord] = {}  # unreaped jobs whose files have been fetched
        self._incomplete: set[str] = set()  # jobs with something that cannot be fetched
        self._to_remove: dict[str, None] = {}  # reaped tasks that are still at the gateway

    def submit(self, template: JobTemplate, indices: range | None = None) -> list[str]:
        """Submit a job, or a bulk job with these indices, and return the ids."""
        ids = submit(self.client, template, indices)
        with self._lock:
            self._unreaped |= dict.fromkeys(ids)
            for job_id in ids:
                self._left[whole_job(job_id)].add(job_id)
        return ids

    def unreaped(self) -> list[str]:
        with self._lock:
            return list(self._unreaped)

    def status(self, job_id: str) -> JobRecord:
        """Return a job's record. If it was submitted from this machine and has ended, first fetch its files."""
        if job := self._ended.get(job_id):
            return job
        self._check_not_reaped([job_id])
        (job,) = self.client.statuses([job_id])
        # To ask about a job that was submitted elsewhere is no reason to write its files here.
        if job.state in ENDED and self.client.receipts.load(job):
            self._fetch_ended([job_id])
        return job

    def control(self, order: Order, job_id: str) -> None:
        self._check_not_reaped([job_id])
        self.client.control(order, job_id)

    def control_all(self, order: Order) -> None:
        """Give an order to each of the session's jobs and arrays that has not ended."""
        with self._lock:
            ids = list(self._left)
        for some in in_batches(ids, _IDS_PER_CALL):
            self.client.control(order, *(job.id for job in self.client.statuses(some) if job.state not in ENDED))

    def synchronize(self, job_ids: Sequence[str], timeout: float | None) -> None:
        """Wait for jobs to end, and fetch their files."""
        self._check_not_reaped(job_ids)
        end = _deadline(timeout)
        while waiting := self._fetch_ended(job_ids):
            self._watch(waiting, Until.ALL_ENDED, end)
            job_ids = waiting

    def reap(self, job_ids: Sequence[str]) -> list[JobRecord]:
        """Forget jobs that have ended, and return their records. Remove those whose files have all been fetched."""
        with self._lock:
            if gone := next((each for each in job_ids if each not in self._ended), None):
                raise errors.InvalidJobException(f"job {gone} has already been reaped")
            jobs = [self._ended.pop(each) for each in job_ids]
            for job in jobs:
                self._forget(job.id)
            has_siblings = all(whole_job(job.id) in self._left for job in jobs)
            if not has_siblings or len(self._to_remove) >= _IDS_PER_CALL:
                self._remove_reaped()
        return jobs

    def reap_any(self, timeout: float | None) -> JobRecord:
        """Wait for any of the session's jobs to end, reap it, and return its record."""
        end = _deadline(timeout)
        while True:
            with self._lock:
                if job_id := next((each for each in self._ended if each in self._unreaped), None):
                    return self.reap([job_id])[0]
                if not (ids := self.unreaped()):
                    raise errors.InvalidJobException("the session has no job left to wait for")
                if len(self._fetch_ended(ids)) < len(ids):
                    continue
            try:
                self._watch(ids, Until.ANY_ENDED, end)
            except Refused as refusal:
                # Another thread may have reaped one of them meanwhile.
                if refusal.fault.cause is not Cause.UNKNOWN_JOB or set(ids) <= set(self.unreaped()):
                    raise

    def close(self) -> None:
        """Fetch the files of every job that has ended, and remove the jobs that have been reaped."""
        with self.client, self._lock:
            self._remove_reaped()
            self._fetch_ended(self._unreaped)

    def _watch(self, job_ids: Sequence[str], until: Until, end: float) -> None:
        """Wait a short time for the first of these jobs. Raises `TimeoutError` if `end` has passed."""
        seconds = end - time.monotonic()
        try:
            self.client.wait_all(job_ids[:_WATCHED], min(seconds, _RECHECK_SECONDS), until)
        except TimeoutError:
            if seconds <= 0:
                raise

    def _fetch_ended(self, job_ids: Collection[str]) -> list[str]:
        """Fetch the files of those jobs that have ended, and return the others. One bad file stops no other job."""
        with self._lock:
            unseen = dict.fromkeys(each for each in job_ids if each not in self._ended)
            faults = []
            for job, listing in self._newly_ended(unseen):
                try:
                    self._fetch(job, listing)
                except JobError as error:
                    if error.fault.cause is not Cause.UNUSABLE_FILE:
                        raise
                    if job.id in unseen:
                        faults.append(error)
            if faults:
                raise faults[0]
            return [each for each in unseen if each not in self._ended]

    def _newly_ended(self, wanted: Collection[str]) -> Iterator[tuple[JobRecord, FileList | JobError | None]]:
        """Yield the wanted jobs that have ended, and the session's other such tasks in the same arrays.

        A task comes with its listing.
        """
        for array_id in {whole_job(each) for each in wanted if each != whole_job(each)}:
            own = self._left.get(array_id, ())
            ended = {number: task_id(array_id, number) for number in self.client.tasks(array_id).numbers(*ENDED_TASKS)}
            new = [n for n, each in ended.items() if each not in self._ended and (each in own or each in wanted)]
            yield from self.client.task_files(array_id, new)
        for some in in_batches((each for each in wanted if each == whole_job(each)), _IDS_PER_CALL):
            yield from ((job, None) for job in self.client.statuses(some) if job.state in ENDED)

    def _fetch(self, job: JobRecord, listing: FileList | JobError | None) -> None:
        collector = Collector(self.client, job, streams=True)
        if listing is None:
            collector.add_all()
        else:
            collector.add(job, listing)
        files = collector.finish()
        self._ended[job.id] = job
        if job.state is State.FAILED:  # DRMAA has no place for the reason, which is gone once the job is reaped.
            self.client.warn(f"job {job.id} failed: {self.client.explain(job)}")
        if files.skipped:
            self._incomplete.add(job.id)
        if files.others:
            self.client.warn(f"files that job {job.id} made are in {files.others_folder}")

    def _forget(self, job_id: str) -> None:
        self._unreaped.pop(job_id, None)
        self._left[whole_job(job_id)].discard(job_id)
        if not self._left[whole_job(job_id)]:
            del self._left[whole_job(job_id)]
        if job_id in self._incomplete:
            self.client.warn(f"job {job_id} is left at the gateway, for `gridgate cancel --remove`")
        else:
            self._to_remove[job_id] = None

    def _remove_reaped(self) -> None:
        for some in in_batches(self._to_remove, _IDS_PER_CALL):
            self.client.control(Order.CLEAN, *some)
        self._to_remove.clear()

    def _check_not_reaped(self, job_ids: Iterable[str]) -> None:
        if gone := next((each for each in job_ids if each in self._to_remove), None):
            raise errors.InvalidJobException(f"job {gone} has already been reaped")


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)
