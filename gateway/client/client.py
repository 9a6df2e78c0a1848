"""The client of one gateway: submitting jobs, watching them, controlling them and reading their files."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from http.client import HTTPResponse
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self
from urllib.parse import urlencode

from gateway.client import transfers
from gateway.client.address import GATEWAY_VARIABLE, Address
from gateway.client.calls import ask_results, job_or_raise, post
from gateway.client.connection import Call, Connection
from gateway.client.credentials import Identity, Proxy, find_ca_dir, find_identity, find_proxy
from gateway.client.errors import Refused
from gateway.client.grouping import Group
from gateway.client.input_files import check_utf8
from gateway.client.own_names import with_own_names
from gateway.client.receipts import Receipts, whole_job
from gateway.client.request import Needs, Request
from gateway.client.small_files import fetch_small
from gateway.client.submit_file.refusals import naming_lines
from gateway.client.submitting import Submitter
from gateway.client.tasks import Tasks, task_ids, with_contents
from gateway.client.transfers import Progress, TotalProgress, job_url
from gateway.model import documents
from gateway.model.documents import FileList, FileRecord, JobRecord, Order, Problem, Result, Until
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import ENDED, State

if TYPE_CHECKING:
    from gateway.client.platforms import SitePlatforms

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")

_ID_LENGTH = 16
_POLL_SECONDS = 30
_PAGE_ENTRIES = 10_000

log = logging.getLogger("gateway.client")


class Client:
    """A connection to one gateway. Threads may share it. Close it, or use it in a `with` statement.

    Every method that calls the gateway may raise `Refused`, `Unreachable` or `NoReply`. An id that is not one of your
    jobs gives `Refused`, with the cause `Cause.UNKNOWN_JOB`.

    Args:
        url: The gateway, as https://HOST:PORT or by its name in sites.toml. By default, the value of GRIDGATE_CE.
        identity: A `Proxy`, `TokenFile` or `Token`. By default, it is found as the command line finds it.
        ca_dir: The folder of trusted certificate authorities. By default, it is found in the same way.
        patience: For how many seconds a call is repeated while the gateway is down. If this client has never reached
            the gateway, a call fails at once.
        progress: Called during a transfer with the file's name, the bytes transferred so far, and its size.
        total_progress: Called during a submission's uploads, or a job's downloads, with the bytes so far and in all.
        warn: Called with a message when something is left at the gateway, or is saved in an unexpected place.

    Raises:
        JobError: No gateway is named, the URL is malformed, or there are no credentials.
    """

    def __init__(
        self,
        url: str | None = None,
        identity: Identity | None = None,
        *,
        ca_dir: str | Path | None = None,
        patience: float = 300,
        progress: Progress = lambda name, moved, size: None,
        total_progress: TotalProgress = lambda moved, total: None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        if not (url := url or os.environ.get(GATEWAY_VARIABLE)):
            raise JobError(Cause.MISSING_ATTRIBUTE, f"no gateway is named: give its URL, or set {GATEWAY_VARIABLE}")
        self.address = Address.find(url)
        self._identity = identity or find_identity()
        self._connection = Connection(self.address, self._identity, str(ca_dir or find_ca_dir()), patience)
        self._progress = progress
        self.total_progress = total_progress
        self._warn = warn
        self.receipts = Receipts(self.address, self.warn)
        self._submitter = Submitter(self, self._connection, progress, self._delegate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections to the gateway. Jobs are not affected."""
        self._connection.close()

    def warn(self, message: str) -> None:
        """Pass a message to the `warn` function, in a form that is safe to print."""
        self._warn(printable(message))

    @cached_property
    def site(self) -> "SitePlatforms":
        from gateway.client.platforms import SitePlatforms

        return SitePlatforms(self._connection, self.warn)

    def platforms(self, needs: Needs | None = None) -> list[str]:
        """Return the published names of the site's platforms that meet these needs. Raises `JobError` if none does."""
        return self.site.meeting(needs or Needs())

    def submit(self, request: Request) -> JobRecord:
        """Submit a job or an array, and upload its inputs. Return its record. `submit_all` says what a failure does."""
        return self.submit_all([request])[0]

    def submit_all(self, requests: Sequence[Request]) -> list[JobRecord]:
        """Submit jobs and upload their input files. Return their records, in the same order.

        Requests that are alike and have no `key` go as one array, and their records are those of its tasks.
        After a failure or an interrupt, the jobs that were made are withdrawn, except those that have a `key`.

        Raises:
            Refused: The gateway did not accept one of the jobs.
            JobError: An input cannot be read, some text is not UTF-8, or there is no proxy to delegate.
        """
        return [record for group, job in self.submit_grouped(requests) for record in group.records(job)]

    def submit_grouped(self, requests: Sequence[Request]) -> list[tuple[Group, JobRecord]]:
        """Do as `submit_all` does, but return each job or array that was made, with what was sent for it."""
        with naming_lines(requests):
            return self._submitter.submit(requests)

    def status(self, job_id: str) -> JobRecord:
        """Return the job's record, with `why` it is in its state."""
        return self._connection.ask(Call("GET", job_url(job_id)), JobRecord)

    def statuses(self, job_ids: Sequence[str]) -> list[JobRecord]:
        """Return the jobs' records, in the same order. This takes one call, but the records have no `why`."""
        return list(map(job_or_raise, self._query(documents.Query(list(job_ids)))))

    def explain(self, job: JobRecord) -> str:
        """Return why the job failed, or else the record's `why`, with your own names for its files.

        The record itself has the gateway's text, with the site's paths.
        """
        message = job.failure.message if job.failure else job.why
        return printable(with_own_names(message or "", self.receipts.wording(job).paths))

    def tasks(self, array_id: str, *, ended: int | None = None, timeout: float = _POLL_SECONDS) -> Tasks:
        """Return an array's record, and the numbers of its tasks in each state.

        Args:
            array_id: The array.
            ended: How many tasks are known to have ended. Wait until that changes, or the array has ended.
            timeout: The longest wait, in seconds. The tasks are then returned as they are.
        """
        query = "" if ended is None else f"?ended={ended}&wait={min(max(timeout, 0), _POLL_SECONDS):.3f}"
        found = self._connection.ask(Call("GET", f"{job_url(array_id)}/tasks{query}"), documents.TaskList)
        return Tasks(found.job, found.numbers)

    def task_records(self, array_id: str, numbers: Iterable[int]) -> Iterator[JobRecord]:
        """Yield the records of these tasks of an array, but not of those that have been removed."""
        for ids in task_ids(array_id, numbers):
            for result in self._query(documents.Query(ids)):
                if not (result.error and result.error.cause is Cause.UNKNOWN_JOB):
                    yield job_or_raise(result)

    def task_files(
        self, array_id: str, numbers: Iterable[int], *, contents: bool = True
    ) -> Iterator[tuple[JobRecord, FileList | JobError]]:
        """Yield the record of each of these tasks, with its `listing` or with why there is none.

        With `contents`, small results come in the same call. A task that has not ended is listed as having no files.
        """
        for ids in task_ids(array_id, numbers):
            call = post("/api/files", documents.FilesQuery(ids, contents))
            for found in self._connection.ask(call, documents.ManyFiles).results:
                if found.job:
                    yield found.job, self._files_of(found.job, found)

    def jobs(
        self,
        *,
        unfinished: bool = False,
        limit: int = 100,
        prefix: str = "",
        name: str = "",
        states: Iterable[State] = (),
    ) -> documents.JobList:
        """List your jobs. An array is one job.

        Args:
            unfinished: Leave out the jobs that have ended.
            limit: List only this many, the newest.
            prefix: List only the jobs whose ids start with this.
            name: List only the jobs whose names match this glob, such as `sweep-*`.
            states: List only the jobs in these states.

        Returns:
            The records in `.jobs`, oldest first. `.total` counts all that match, whatever the limit.
        """
        query = {"limit": limit, "prefix": prefix, "unfinished": "true" if unfinished else ""}
        query |= {"name": os.fsencode(name), "state": ",".join(states)}
        path = "/api/jobs?" + urlencode({key: value for key, value in query.items() if value})
        return self._connection.ask(Call("GET", path), documents.JobList)

    def resolve(self, short_id: str) -> str:
        """Return the whole id that starts with `short_id`. Raises `Refused` unless exactly one of your jobs has one.

        A task's number may follow, as in `ab12.17`. An id that is already whole is returned without asking the gateway.
        """
        check_utf8(short_id)
        prefix, dot, task = short_id.strip().lower().partition(".")
        if len(prefix) >= _ID_LENGTH:
            return prefix + dot + task
        found = self.jobs(prefix=prefix, limit=5) if prefix.isascii() and prefix.isalnum() else None
        if not found or not found.jobs:
            raise Refused(Problem(Cause.UNKNOWN_JOB, f"you have no job {short_id} at {self.address}"))
        if found.total > 1:
            some = ", ".join(job.id for job in found.jobs)
            raise Refused(Problem(Cause.BAD_VALUE, f"{found.total} jobs start with {prefix}, such as {some}"))
        return found.jobs[0].id + dot + task

    def wait(self, job_id: str, timeout: float | None = None) -> JobRecord:
        """Wait for a job to end, and return its record. Raises `TimeoutError` after `timeout` seconds, if given."""
        return self.wait_all([job_id], timeout)[0]

    def wait_all(
        self, job_ids: Sequence[str], timeout: float | None = None, until: Until = Until.ALL_ENDED
    ) -> list[JobRecord]:
        """Wait for jobs to end, and return their records in the same order.

        Args:
            job_ids: The jobs to wait for.
            timeout: The longest wait, in seconds. By default there is no limit.
            until: Whether to wait for all of the jobs, or only for the first that ends.

        Raises:
            TimeoutError: The time ran out. The jobs keep running.
        """
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        jobs: dict[str, JobRecord] = {}
        # The first query for all jobs does not wait: the gateway would report an unknown id only when the others end.
        waiting, seconds = list(job_ids), 0.0
        if until is Until.ANY_ENDED:
            seconds = max(min(end - time.monotonic(), _POLL_SECONDS), 0)
        while waiting:
            results = self._query(documents.Query(waiting, seconds, until))
            jobs |= zip(waiting, map(job_or_raise, results), strict=True)
            waiting = [each for each in waiting if jobs[each].state not in ENDED]
            if until is Until.ANY_ENDED and len(waiting) < len(job_ids):
                break
            if (seconds := min(end - time.monotonic(), _POLL_SECONDS)) <= 0 and waiting:
                raise TimeoutError(f"job {waiting[0]} is still {jobs[waiting[0]].state}")
        return [jobs[each] for each in job_ids]

    def output(
        self, job_id: str, stream: Stream = "stdout", *, follow: bool = False, offset: int = 0
    ) -> Iterator[bytes]:
        """Yield a job's output, in pieces.

        Args:
            job_id: The job.
            stream: "stdout" or "stderr".
            follow: Go on until the job ends. Otherwise, stop after what it has written so far.
            offset: The number of bytes to skip.
        """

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
        """List the job's directory and all below it, or only the file or folder at `path` in it.

        Returns:
            Its `.files`, its `.empty_folders`, and in `.skipped` what cannot be fetched, such as links.
        """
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
        """Return the plain files in the job's directory, and warn about links and special files.

        Raises:
            Refused: Part of the directory cannot be read.
        """
        listing = self.listing(job_id)
        for entry in listing.skipped:
            message = f"{entry.path[:200]} of job {job_id} cannot be fetched: {entry.reason}"
            if entry.unreadable:
                raise Refused(Problem(Cause.UNUSABLE_FILE, message))
            self.warn(message)
        return listing.files

    def small_files(self, job_id: str, files: Iterable[FileRecord]) -> dict[str, FileRecord]:
        """Fetch those of a job's files that are small, in one call. Return them by their URLs, for `draft`."""
        return fetch_small(self._connection, job_id, files)

    def draft(
        self, file: FileRecord, folder: int, target: Path, count: Callable[[int], None]
    ) -> AbstractContextManager[str]:
        """Download a file into an open folder, under a temporary name that lasts as long as the context.

        `count` is called with the bytes that have arrived.
        """

        def progress(name: str, moved: int, size: int) -> None:
            self._progress(name, moved, size)
            count(moved)

        return transfers.draft(self._connection, file, folder, target, progress)

    def download(self, file: FileRecord, target: str | Path) -> None:
        """Download one of the `files` to the path `target`, which is replaced when all of it has arrived.

        Raises:
            JobError: The target cannot be written, or is not a plain file.
        """
        transfers.download(self._connection, file, Path(target), self._progress)

    def control(self, order: Order, *job_ids: str) -> None:
        """Apply an order, such as `Order.CANCEL`, to jobs. To clean a job that is already gone is not an error.

        Raises:
            Refused: For the first job that could not take the order. The other jobs have still taken it.
            JobError: The order is `Order.RENEW`, and there is no proxy to delegate.
        """
        selection = documents.Selection(list(job_ids), self._delegate() if order is Order.RENEW else None)
        results = ask_results(self._connection, post(f"/api/actions/{order}", selection), len(job_ids))
        if order is Order.CLEAN:
            self._forget([job_id for job_id, result in zip(job_ids, results, strict=True) if result.job])
        for result in results:
            # The job may be unknown because an earlier attempt at this call has already cleaned it.
            if result.error and (order, result.error.cause) != (Order.CLEAN, Cause.UNKNOWN_JOB):
                raise Refused(result.error)

    def withdraw(self, job_ids: Sequence[str]) -> None:
        """Cancel jobs after a failure, remove those that have no results, and warn about the rest.

        This does not wait long, and does not raise `JobError`.
        """
        self._submitter.withdraw(job_ids)

    def _files_of(self, task: JobRecord, found: documents.JobFiles) -> FileList | JobError:
        """Return the listing that came with a task's record, or else ask for it."""
        if found.listing is None:
            try:
                return self.listing(task.id) if task.has_directory and task.state in ENDED else FileList([])
            except Refused as refusal:
                return refusal
        return with_contents(found.listing, found.contents)

    def _forget(self, cleaned: Sequence[str]) -> None:
        """Delete the receipts of jobs that have been cleaned, and of arrays that have gone with their last tasks."""
        arrays = list({whole_job(job_id) for job_id in cleaned}.difference(cleaned))
        results = self._query(documents.Query(arrays))
        gone = [array for array, result in zip(arrays, results, strict=True) if result.error]
        for job_id in (*gone, *(each for each in cleaned if each == whole_job(each))):
            self.receipts.forget(job_id)

    def _delegate(self) -> str:
        from gateway.client.delegation import delegate

        if not (proxy := self._identity if isinstance(self._identity, Proxy) else find_proxy()):
            raise JobError(Cause.NOT_AUTHORISED, "there is no proxy to give the job; make one with `gridgate proxy`")
        return delegate(self._connection, proxy)

    def _query(self, query: documents.Query) -> list[Result]:
        return ask_results(self._connection, post("/api/status", query), len(query.ids))
