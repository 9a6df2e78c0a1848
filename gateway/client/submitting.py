"""Submitting jobs and uploading their inputs, and withdrawing them if that fails."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gateway.client import uploads
from gateway.client.batches import in_batches
from gateway.client.calls import ask_results, job_or_raise, post
from gateway.client.connection import SHORT_RETRY_SECONDS, Connection, short_retries
from gateway.client.errors import CallError, Refused
from gateway.client.grouping import Group, group_alike
from gateway.client.receipts import Receipt
from gateway.client.request import Request
from gateway.client.transfers import Progress
from gateway.model.documents import JobRecord, NewJob, Order, Result, Submission
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import ENDED

if TYPE_CHECKING:
    from gateway.client.client import Client

_BATCH_JOBS, _BATCH_BYTES = 200, 2 << 20  # well within a gateway's usual limits
# An array that is refused for one of these may still be accepted as separate jobs.
_NOT_AS_ARRAY = (Cause.UNSUPPORTED, Cause.SYNTAX, Cause.BAD_VALUE, Cause.LIMIT)


class Submitter:
    """Carries out a client's `submit_grouped` and `withdraw`. `delegate` delegates a proxy, and returns its id."""

    def __init__(
        self, client: "Client", connection: Connection, progress: Progress, delegate: Callable[[], str]
    ) -> None:
        self._client = client
        self._connection = connection
        self._progress = progress
        self._delegate = delegate

    def submit(self, requests: Sequence[Request]) -> list[tuple[Group, JobRecord]]:
        """Return each job or array that was made, with what was sent for it."""
        groups = list(group_alike(requests))
        try:
            jobs = self._submit_each([group.request for group in groups])
        except Refused as refusal:
            if len(groups) == len(requests) or not refusal.definite or refusal.fault.cause not in _NOT_AS_ARRAY:
                raise
            groups, jobs = list(map(Group, requests)), self._submit_each(requests)
        return list(zip(groups, jobs, strict=True))

    def withdraw(self, job_ids: Sequence[str]) -> None:
        left, reason = list(job_ids), "it has run, and may have results"
        try:
            with short_retries():
                self._client.control(Order.CANCEL, *left)
                with suppress(TimeoutError):
                    self._client.wait_all(left, SHORT_RETRY_SECONDS)
                empty = [job.id for job in self._client.statuses(left) if not self._may_have_results(job)]
                self._client.control(Order.CLEAN, *empty)
            left = sorted(set(left) - set(empty))
        except JobError as error:
            reason = str(error)
        finally:
            self._warn_of_left(left, reason)

    def _submit_each(self, requests: Sequence[Request]) -> list[JobRecord]:
        began = time.time()
        requests = list(map(self._directed, requests))
        delegation = self._delegate() if any(each.delegate for each in requests) else None
        results: list[Result] = []
        try:
            documents = (each.document(delegation) for each in requests)
            for batch in in_batches(documents, _BATCH_JOBS, lambda job: len(msgspec.json.encode(job)), _BATCH_BYTES):
                self._submit_batch(batch, results)
            jobs = [job_or_raise(each) for each in results]
            for request, job in zip(requests, jobs, strict=True):
                if not (request.key and self._client.receipts.load(job)):
                    self._client.receipts.save(job.id, Receipt.of(request, job, began))
            awaited = (
                uploads.Upload(job.id, name, source)
                for request, job in zip(requests, jobs, strict=True)
                for name, source in _awaited(request, job)
            )
            uploads.upload(self._connection, awaited, self._progress, self._client.total_progress)
        except BaseException as error:
            made = [(request, result.job) for request, result in zip(requests, results, strict=False) if result.job]
            if made:
                # A job with the caller's own key may be from an earlier call, and a later call can continue it.
                self.withdraw([job.id for request, job in made if not request.key])
                self._warn_of_left([job.id for request, job in made if request.key], "it has a key")
                if isinstance(error, CallError):
                    error.definite = False
            raise
        return jobs

    def _directed(self, request: Request) -> Request:
        if request.array and len(request.needs.platforms) == 1:
            request = self._client.site.without_head_node(request)
        return self._client.site.directed(request) if request.sent_program else request

    def _may_have_results(self, job: JobRecord) -> bool:
        if job.started_at is None and job.exit_code is None:
            return False
        if job.state not in ENDED or not job.has_directory or job.tasks:
            return True
        listing = self._client.listing(job.id)
        return bool(listing.skipped) or any(file.size and not file.input for file in listing.files)

    def _warn_of_left(self, job_ids: Sequence[str], reason: str) -> None:
        for job_id in job_ids:
            self._client.warn(f"job {job_id}@{self._client.address} is left at the gateway: {reason}")

    def _submit_batch(self, batch: list[NewJob], results: list[Result]) -> None:
        """Submit jobs in one call, and add to `results` even on a failure, so that the caller can withdraw them."""
        call = replace(post("/api/jobs", Submission(batch)), retry_if_unavailable=False)
        try:
            placed = ask_results(self._connection, call, len(batch))
            results += placed
        except KeyboardInterrupt:
            # The jobs may have been made, and the only way to learn their ids is to send the same keys again.
            with suppress(JobError), short_retries():
                results += ask_results(self._connection, call, len(batch))
            raise
        for result in placed:
            job_or_raise(result)


def _awaited(request: Request, job: JobRecord) -> list[tuple[str, Path | bytes]]:
    """Return the files that the gateway still waits for. After a repeated submission, it may already have some."""
    sources: dict[str, Path | bytes] = {**request.uploads, **request.scripts}
    return [(name, sources[name]) for name in job.awaited if name in sources]
