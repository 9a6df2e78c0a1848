"""One gateway, and the caller's jobs there."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from http.client import HTTPResponse
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlencode

import msgspec

from gateway.client import transfers
from gateway.client.address import GATEWAY_VARIABLE, Address
from gateway.client.connection import HURRIED_SECONDS, Call, Connection, in_a_hurry
from gateway.client.credentials import Identity, Proxy, find_ca_dir, find_identity, find_proxy
from gateway.client.errors import CallError, NoReply, Refused
from gateway.client.receipts import Receipt, Receipts
from gateway.client.request import Request
from gateway.client.transfers import Progress, job_url
from gateway.model import documents
from gateway.model.documents import FileList, FileRecord, JobRecord, NewJob, Order, Problem, Result, Until
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import ENDED

Stream = Literal["stdout", "stderr"]

_ID_LENGTH = 16
_POLL_SECONDS = 30
_BATCH_JOBS, _BATCH_BYTES = 200, 2 << 20  # well within a gateway's usual limits
_PAGE_ENTRIES = 10_000

log = logging.getLogger("gateway.client")


class Client:
    """Threads may share one. Once its gateway has been reached, a call outlasts `patience` seconds without it."""

    def __init__(
        self,
        url: str | None = None,
        identity: Identity | None = None,
        *,
        ca_dir: str | Path | None = None,
        patience: float = 300,
        progress: Progress = lambda name, moved, size: None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        if not (url := url or os.environ.get(GATEWAY_VARIABLE)):
            raise JobError(Cause.MISSING_ATTRIBUTE, f"no gateway is named: give its URL, or set {GATEWAY_VARIABLE}")
        self.address = Address.parse(url)
        self._identity = identity or find_identity()
        self._connection = Connection(self.address, self._identity, str(ca_dir or find_ca_dir()), patience)
        self._progress = progress
        self._warn = warn
        self.receipts = Receipts(self.address, self.warn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def warn(self, message: str) -> None:
        """Tell the user of something that is left behind, or is not where they may expect it."""
        self._warn(printable(message))

    def submit(self, request: Request) -> JobRecord:
        """Returns once the job and its input files are with the gateway."""
        return self.submit_all([request])[0]

    def submit_all(self, requests: Sequence[Request]) -> list[JobRecord]:
        """All or none: after a failure or an interrupt, the jobs that were made are withdrawn."""
        began = time.time()
        delegation = self._delegate() if any(each.delegate for each in requests) else None
        results: list[Result] = []
        try:
            for batch in _batches(each.document(delegation) for each in requests):
                self._place(batch, results)
            jobs = [_job(each) for each in results]
            for request, job in zip(requests, jobs, strict=True):
                if not (request.key and self.receipts.load(job)):
                    self.receipts.save(job.id, Receipt.of(request, job, began))
            awaited = (
                transfers.Upload(job.id, name, source)
                for request, job in zip(requests, jobs, strict=True)
                for name, source in _awaited(request, job)
            )
            transfers.upload(self._connection, awaited, self._progress)
        except BaseException as error:
            if made := [(request, each.job) for request, each in zip(requests, results, strict=False) if each.job]:
                # A job with the caller's own key may be from an earlier call, and a later one can take it up.
                self.withdraw([job.id for request, job in made if not request.key])
                self._name_as_left([job.id for request, job in made if request.key], "it has a key")
                if isinstance(error, CallError):
                    error.definite = False
            raise
        return jobs

    def status(self, job_id: str) -> JobRecord:
        """The job, with `why`."""
        return self._connection.ask(Call("GET", job_url(job_id)), JobRecord)

    def statuses(self, job_ids: Sequence[str]) -> list[JobRecord]:
        """Many jobs in one request, without `why`."""
        return self._query(documents.Query(list(job_ids)))

    def jobs(self, *, unfinished: bool = False, limit: int = 100, prefix: str = "") -> documents.JobList:
        """The newest `limit`, oldest first."""
        query = {"limit": limit, "prefix": prefix, "unfinished": "true" if unfinished else ""}
        path = "/api/jobs?" + urlencode({name: value for name, value in query.items() if value})
        return self._connection.ask(Call("GET", path), documents.JobList)

    def resolve(self, short_id: str) -> str:
        """The id of the one job whose id starts so."""
        if len(prefix := short_id.strip().lower()) >= _ID_LENGTH:
            return prefix
        found = self.jobs(prefix=prefix, limit=5) if prefix.isascii() and prefix.isalnum() else None
        if not found or not found.jobs:
            raise Refused(Problem(Cause.UNKNOWN_JOB, f"you have no job {short_id} at {self.address}"))
        if found.total > 1:
            some = ", ".join(job.id for job in found.jobs)
            raise Refused(Problem(Cause.BAD_VALUE, f"{found.total} jobs start with {prefix}, such as {some}"))
        return found.jobs[0].id

    def wait(self, job_id: str, timeout: float | None = None) -> JobRecord:
        """The job once it has ended. Raises `TimeoutError`."""
        return self.wait_all([job_id], timeout)[0]

    def wait_all(
        self, job_ids: Sequence[str], timeout: float | None = None, until: Until = Until.ALL_ENDED
    ) -> list[JobRecord]:
        """The jobs, once all or any of them have ended. Raises `TimeoutError`."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        jobs: dict[str, JobRecord] = {}
        # While it waits for all, the gateway would tell of an unknown job only when the others end.
        waiting, seconds = list(job_ids), 0.0
        if until is Until.ANY_ENDED:
            seconds = max(min(end - time.monotonic(), _POLL_SECONDS), 0)
        while waiting:
            jobs |= zip(waiting, self._query(documents.Query(waiting, seconds, until)), strict=True)
            waiting = [each for each in waiting if jobs[each].state not in ENDED]
            if until is Until.ANY_ENDED and len(waiting) < len(job_ids):
                break
            if (seconds := min(end - time.monotonic(), _POLL_SECONDS)) <= 0 and waiting:
                raise TimeoutError(f"job {waiting[0]} is still {jobs[waiting[0]].state}")
        return [jobs[each] for each in job_ids]

    def output(
        self, job_id: str, stream: Stream = "stdout", *, follow: bool = False, offset: int = 0
    ) -> Iterator[bytes]:
        """What the job has written so far; with `follow`, all that it writes until its end."""

        def read(reply: HTTPResponse) -> tuple[bytes, bool]:
            return reply.read(), reply.headers.get("Gridgate-Complete") == "true"

        complete = False
        while not complete:
            path = f"{job_url(job_id)}/output/{stream}?offset={offset}&wait={_POLL_SECONDS if follow else 0}"
            piece, complete = self._connection.send(Call("GET", path), read)
            if piece:
                offset += len(piece)
                yield piece
            elif not follow:
                return

    def listing(self, job_id: str, path: str = "") -> FileList:
        """Return all that is in the job's directory, or in one file or folder of it."""
        whole = FileList([], [], [])
        url: str | None = f"{job_url(job_id)}/files?" + urlencode({"path": os.fsencode(path), "limit": _PAGE_ENTRIES})
        while url:
            page = self._connection.ask(Call("GET", url), FileList)
            whole.files.extend(page.files)
            whole.empty_folders.extend(page.empty_folders)
            whole.skipped.extend(page.skipped)
            url = page.next
        return whole

    def files(self, job_id: str) -> list[FileRecord]:
        """Return the job's plain files. Raises if part of its directory cannot be read, and warns of other things."""
        listing = self.listing(job_id)
        for each in listing.skipped:
            message = f"{each.path[:200]} of job {job_id} cannot be fetched: {each.reason}"
            if each.unreadable:
                raise Refused(Problem(Cause.UNUSABLE_FILE, message))
            self.warn(message)
        return listing.files

    def draft(self, file: FileRecord, folder: int, target: Path) -> AbstractContextManager[str]:
        """Download a file into an open folder, under a temporary name that lasts as long as the context."""
        return transfers.draft(self._connection, file, folder, target, self._progress)

    def download(self, file: FileRecord, target: str | Path) -> None:
        transfers.download(self._connection, file, Path(target), self._progress)

    def control(self, order: Order, *job_ids: str) -> None:
        """Gives the order to every job that can take it, and then raises for the first that cannot."""
        self._give(order, documents.Selection(list(job_ids), self._delegate() if order is Order.RENEW else None))

    def withdraw(self, job_ids: Sequence[str]) -> None:
        """Cancel jobs after a failure, and remove those that have no results. Never raises or waits long."""
        left, reason = list(job_ids), "it has run, and may have results"
        try:
            with in_a_hurry():
                self.control(Order.CANCEL, *left)
                with suppress(TimeoutError):
                    self.wait_all(left, HURRIED_SECONDS)
                empty = [job.id for job in self.statuses(left) if not self._may_have_results(job)]
                self.control(Order.CLEAN, *empty)
            left = sorted(set(left) - set(empty))
        except JobError as error:
            reason = str(error)
        finally:
            self._name_as_left(left, reason)

    def _may_have_results(self, job: JobRecord) -> bool:
        if job.started_at is None and job.exit_code is None:
            return False
        if job.state not in ENDED or not job.has_directory:
            return True
        listing = self.listing(job.id)
        return bool(listing.skipped) or any(file.size and not file.input for file in listing.files)

    def _name_as_left(self, job_ids: Sequence[str], reason: str) -> None:
        for job_id in job_ids:
            self.warn(f"job {job_id}@{self.address} is left at the gateway: {reason}")

    def _give(self, order: Order, selection: documents.Selection) -> None:
        results = self._results(_post(f"/api/actions/{order}", selection), len(selection.ids))
        for job_id, result in zip(selection.ids, results, strict=True):
            if order is Order.CLEAN and result.job:
                self.receipts.forget(job_id)
        for result in results:
            # A job that is not there is as clean as can be, and is so after a repeat.
            if result.error and (order, result.error.cause) != (Order.CLEAN, Cause.UNKNOWN_JOB):
                raise Refused(result.error)

    def _place(self, batch: list[NewJob], results: list[Result]) -> None:
        call = replace(_post("/api/jobs", documents.Submission(batch)), outlasts_outage=False)
        try:
            results += (placed := self._results(call, len(batch)))
        except KeyboardInterrupt:
            # The jobs may have been made, and only the same keys can tell their ids.
            with suppress(JobError), in_a_hurry():
                results += self._results(call, len(batch))
            raise
        for result in placed:
            _job(result)

    def _delegate(self) -> str:
        from gateway.client.delegation import delegate

        if not (proxy := self._identity if isinstance(self._identity, Proxy) else find_proxy()):
            raise JobError(Cause.NOT_AUTHORISED, "there is no proxy to give the job; make one with `gridgate proxy`")
        return delegate(self._connection, proxy)

    def _query(self, query: documents.Query) -> list[JobRecord]:
        return [_job(each) for each in self._results(_post("/api/status", query), len(query.ids))]

    def _results(self, call: Call, count: int) -> list[Result]:
        if len(results := self._connection.ask(call, documents.Results).results if count else []) != count:
            raise NoReply(f"{self.address.url}: it gave {len(results)} results for {count} jobs")
        return results


def _post(path: str, document: documents.ClientDocument) -> Call:
    body = msgspec.json.encode(document)
    return Call("POST", path, lambda: body, {"Content-Type": "application/json"})


def _awaited(request: Request, job: JobRecord) -> list[tuple[str, Path | bytes]]:
    """After a repeated submission, the gateway may have some of the files."""
    sources: dict[str, Path | bytes] = {**request.uploads, **request.scripts}
    return [(name, sources[name]) for name in job.awaited if name in sources]


def _job(result: Result) -> JobRecord:
    if result.job is None:
        problem = result.error or Problem(Cause.UNAVAILABLE, "the gateway gave no reason")
        raise Refused(problem, definite=result.definite)
    return result.job


def _batches(jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    batch: list[NewJob] = []
    total = 0
    for job in jobs:
        size = len(msgspec.json.encode(job))
        if batch and (len(batch) == _BATCH_JOBS or total + size > _BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(job)
        total += size
    if batch:
        yield batch
