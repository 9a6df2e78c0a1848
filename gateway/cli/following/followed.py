"""What following a single job and following an array have in common."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from gateway.cli.job_names import Placed
from gateway.cli.terminal import Screen, note
from gateway.client import Cause, JobError, JobRecord, download_all
from gateway.client.client import STREAMS, Stream
from gateway.client.input_files import is_absolute
from gateway.client.layout import job_folder
from jobmanagers.states import ENDED

FILE_CAUSES = (Cause.UNUSABLE_FILE, Cause.NOT_AUTHORISED, Cause.TRANSFER)
"""The causes of an error that concerns one job's files, so that the other jobs can go on."""

POLL_SECONDS = 1
QUIET_SECONDS = 5  # between looks at why a job shows no sign of life

_MAX_ERRORS = 10  # that are shown


class Followed(ABC):
    """A job or an array of a run, and how much of it has been shown and fetched."""

    def __init__(self, placed: Placed) -> None:
        self.client, self.record, self._request = placed
        self.is_removed = False
        self.errors = 0  # how many times a result could not be read or written
        self._must_stay = False  # something of it could not be fetched
        self._screens = {"stdout": Screen(sys.stdout), "stderr": Screen(sys.stderr)}

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED

    @property
    @abstractmethod
    def may_be_removed(self) -> bool:
        """Whether the gateway has nothing of it that is still needed."""

    @abstractmethod
    def follow(self, meanwhile: Callable[[], None]) -> None:
        """Show its output and fetch its files, until it has ended. `meanwhile` is called now and then."""

    @abstractmethod
    def fetch_ended(self) -> None:
        """Fetch the files of the job if it has ended, or of those tasks that have."""

    @abstractmethod
    def save_unshown(self) -> None:
        """After a cancel, do as `fetch_ended` does, and save the output that has not been shown."""

    def _streams(self, job: JobRecord) -> list[Stream]:
        """Return the streams of the job or of a task, but not one that the request sends to a file here."""
        receipt = self.client.receipts.load(job)
        saved = receipt.results if receipt else {}
        return [stream for stream in STREAMS if getattr(job, stream) not in (None, *saved)]

    def _is_site_file(self, stream: Stream, error: JobError) -> bool:
        """Return whether a stream cannot be read because it goes to a file of the site's, which outlives the job."""
        return is_absolute(getattr(self.record, stream) or "") and error.fault.cause is Cause.NOT_AUTHORISED

    def _save_stream(self, job: JobRecord, stream: Stream, shown: int | None) -> list[Path]:
        """Save a stream in the job's or the task's folder, unless it has no more than the bytes that were `shown`.

        `shown` is None for a stream that is known to have more.
        """
        name = getattr(job, stream)
        try:
            if shown is not None and not any(self.client.output(job.id, stream, offset=shown)):
                return []
            if job.has_directory and not is_absolute(name):
                return download_all(self.client, job.id, job_folder(job.id), [name])
            self._must_stay = True
        except JobError as error:
            self._fail(error)
        return []

    def _is_stuck(self, job: JobRecord) -> bool:
        """Return whether the batch system has held the job or task, and this command knows of nothing to release it."""
        return job.fails_at is not None and not self._may_be_released

    @cached_property
    def _may_be_released(self) -> bool:
        return self._request is None or self._request.has_condor_command("periodic_release")

    def _fail(self, error: JobError) -> None:
        """Report an error in the files of one job or task, so that the others can go on. Raise any other error."""
        if error.fault.cause not in FILE_CAUSES:
            raise error
        self._must_stay = True
        self.errors += 1
        if self.errors <= _MAX_ERRORS:
            note(str(error))
