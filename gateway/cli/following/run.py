"""The jobs of one `gridgate run`. Their output is shown in order, and their files are fetched as they end."""

import time
from collections.abc import Sequence
from functools import partial

from gateway.cli.following.array import FollowedArray
from gateway.cli.following.followed import POLL_SECONDS, Followed
from gateway.cli.following.job import FollowedJob
from gateway.cli.job_names import Placed, by_gateway, full_name
from gateway.cli.task_reports import can_be_rerun
from gateway.cli.terminal import note
from gateway.client import Client, JobError, JobRecord, Order, State

_JOBS_PER_POLL = 500  # The jobs that are not being shown are polled less often for each so many of them.
_CANCEL_SECONDS = 60  # how long cancelled jobs get to end and to send back what they have written


class Run:
    def __init__(self, placed: Sequence[Placed]) -> None:
        self.jobs = [FollowedJob(each) if each.job.tasks is None else FollowedArray(each) for each in placed]
        self._next_poll = 0.0

    @property
    def has_failed(self) -> bool:
        """Whether some result could not be read or written."""
        return any(job.errors for job in self.jobs)

    def follow(self) -> None:
        """Show each job's output in turn, and fetch its files, until all have ended."""
        for job in self.jobs:
            job.follow(meanwhile=partial(self._poll_others, job))

    def cancel(self) -> None:
        """Cancel the unfinished jobs, and save all that each job has written."""
        groups = _by_client([job for job in self.jobs if not job.has_ended])
        for client, jobs in groups.items():
            _update(jobs, client.statuses(_ids(jobs)))
            for job in jobs:
                if isinstance(job, FollowedArray):
                    job.expect_cancel()
            # A job that is finishing has run, and to cancel it would only stop the delivery of its output.
            client.control(Order.CANCEL, *_ids([job for job in jobs if job.record.state is not State.FINISHING]))
        self._save_ended()
        end = time.monotonic() + _CANCEL_SECONDS
        for client, jobs in groups.items():
            try:
                _update(jobs, client.wait_all(_ids(jobs), end - time.monotonic()))
            except TimeoutError:
                _update(jobs, client.statuses(_ids(jobs)))
        self._save_ended()

    def remove_fetched(self) -> None:
        """Remove from the gateways the jobs whose results are all here."""
        fetched = [job for job in self.jobs if job.may_be_removed]
        for client, jobs in _by_client(fetched).items():
            try:
                client.control(Order.CLEAN, *_ids(jobs))
            except JobError as error:
                note(f"the results are here, but the gateway still has a copy: {error}")
            else:
                for job in jobs:
                    job.is_removed = True

    def report_jobs_left(self) -> None:
        """Tell the user which jobs are still at their gateways."""
        for job in self.jobs:
            if not job.is_removed:
                first = "attach"
                if job.has_ended:
                    first = "rerun" if can_be_rerun(job.record) else "get"
                name = full_name(job.client, job.record.id)
                note(f"job {name} is left at the gateway, for `gridgate {first}` or `gridgate cancel --remove`")

    def _poll_others(self, shown: Followed) -> None:
        if time.monotonic() < self._next_poll:
            return
        others = [job for job in self.jobs if job is not shown and not job.has_ended]
        for client, jobs in _by_client(others).items():
            _update(jobs, client.statuses(_ids(jobs)))
        for job in others:
            job.fetch_ended()
        self._next_poll = time.monotonic() + POLL_SECONDS * (1 + len(others) // _JOBS_PER_POLL)

    def _save_ended(self) -> None:
        for job in self.jobs:
            job.save_unshown()


def _by_client(jobs: Sequence[Followed]) -> dict[Client, list[Followed]]:
    return by_gateway((job.client, job) for job in jobs)


def _ids(jobs: Sequence[Followed]) -> list[str]:
    return [job.record.id for job in jobs]


def _update(jobs: Sequence[Followed], records: Sequence[JobRecord]) -> None:
    for job, record in zip(jobs, records, strict=True):
        job.record = record
