"""Following the jobs of `gridgate run`: showing their output in order, and fetching their files as they end."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, Queue

from gateway.cli.following_arrays import FILE_CAUSES, FollowedArray
from gateway.cli.hints import about
from gateway.cli.job_names import Placed, by_gateway, full_name
from gateway.cli.task_reports import can_be_rerun
from gateway.cli.terminal import Screen, note
from gateway.client import Cause, Client, JobError, JobRecord, Order, Request, State, collect, download_all
from gateway.client.client import STREAMS, Stream
from gateway.client.input_files import is_absolute
from gateway.client.layout import job_folder
from infoprovider.support.quoting import printable
from jobmanagers.states import ENDED

READER_THREAD = "follower"  # the name of each thread that reads a stream

_QUIET_SECONDS = 5  # After this long without output, the gateway is asked why.
_POLL_SECONDS = 1  # between polls of the jobs that are not being shown, for each `_JOBS_PER_POLL` of them
_JOBS_PER_POLL = 500
_CANCEL_SECONDS = 60  # how long cancelled jobs get to end and to send back what they have written


@dataclass
class Followed:
    """One job of a run, and how much of it has been shown and fetched."""

    client: Client
    record: JobRecord
    request: Request | None  # None if this command did not submit it
    unshown: dict[Stream, int] = field(default_factory=dict)  # the offset in each stream that is not all shown yet
    is_collected: bool = False
    must_stay: bool = False  # something of it could not be fetched
    has_failed: bool = False  # and that is an error
    is_removed: bool = False

    def __post_init__(self) -> None:
        receipt = self.client.receipts.load(self.record)
        saved = receipt.results if receipt else {}
        for stream in STREAMS:
            # A stream that the request sends to a file here is not shown as well.
            if getattr(self.record, stream) not in (None, *saved):
                self.unshown[stream] = 0

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED

    @property
    def may_be_removed(self) -> bool:
        return self.is_collected and not (self.unshown or self.must_stay)


AnyFollowed = Followed | FollowedArray


class Run:
    """The jobs of one `gridgate run`."""

    def __init__(self, placed: Sequence[Placed]) -> None:
        self.jobs = [Followed(*each) if each.job.tasks is None else FollowedArray(*each) for each in placed]
        self._next_poll = 0.0

    @property
    def has_failed(self) -> bool:
        """Whether some result could not be read or written."""
        return any(job.has_failed for job in self.jobs)

    def follow(self) -> None:
        """Show each job's output in turn, and fetch its files, until all have ended."""
        for job in self.jobs:
            if isinstance(job, FollowedArray):
                job.follow(meanwhile=partial(self._poll_others, job))
                continue
            if job.unshown or not job.has_ended:
                self._show(job)
            if not job.has_ended:
                job.record = job.client.wait(job.record.id)
            self._collect(job)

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

    def _show(self, job: Followed) -> None:
        """Show one job's output until it ends. Meanwhile, fetch the files of other jobs that end."""
        screens = {"stdout": Screen(sys.stdout), "stderr": Screen(sys.stderr)}
        next_check = time.monotonic() + _QUIET_SECONDS
        for arrival in _read_streams(job.client, job.record.id, list(job.unshown)):
            if arrival:
                next_check = time.monotonic() + _QUIET_SECONDS
                stream, piece = arrival
                self._show_piece(job, stream, piece, screens[stream])
            elif time.monotonic() >= next_check:
                _check_quiet_job(job)
                next_check = time.monotonic() + _QUIET_SECONDS
            self._poll_others(job)

    def _show_piece(self, job: Followed, stream: Stream, piece: bytes | JobError, screen: Screen) -> None:
        """Show one piece of output. An empty piece or an error ends its stream."""
        if isinstance(piece, JobError):
            if is_absolute(getattr(job.record, stream)) and piece.fault.cause is Cause.NOT_AUTHORISED:
                note(str(piece))  # The request sent it to a file of the site's, which stays after the job is removed.
            else:
                self._fail(job, piece)
            del job.unshown[stream]
        elif not piece:
            del job.unshown[stream]
        else:
            try:
                screen.write(piece)
            except BrokenPipeError:
                del job.unshown[stream]  # Its reader, such as `head`, wants no more of it.
                raise
            job.unshown[stream] += len(piece)

    def _poll_others(self, shown: AnyFollowed) -> None:
        if time.monotonic() < self._next_poll:
            return
        others = [job for job in self.jobs if job is not shown and not job.has_ended]
        for client, jobs in _by_client(others).items():
            _update(jobs, client.statuses(_ids(jobs)))
        for job in others:
            if isinstance(job, FollowedArray):
                job.update()
            elif job.has_ended:
                self._collect(job)
        self._next_poll = time.monotonic() + _POLL_SECONDS * (1 + len(others) // _JOBS_PER_POLL)

    def _save_ended(self) -> None:
        for job in self.jobs:
            if isinstance(job, FollowedArray):
                job.save_unshown()
            elif job.has_ended:
                self._collect(job)
                for stream in list(job.unshown):
                    self._save_stream(job, stream)

    def _save_stream(self, job: Followed, stream: Stream) -> None:
        """Save a stream in the job's folder, unless all of it has been shown."""
        client, job_id, name = job.client, job.record.id, getattr(job.record, stream)
        try:
            has_more = any(client.output(job_id, stream, offset=job.unshown[stream]))
            if has_more and (is_absolute(name) or not job.record.has_directory):
                job.must_stay = True
            elif has_more:
                for path in download_all(client, job_id, job_folder(job_id), [name]):
                    note(f"the {stream} of job {job_id} is in {path}")
        except JobError as error:
            self._fail(job, error)
        del job.unshown[stream]

    def _collect(self, job: Followed) -> None:
        if job.is_collected:
            return
        try:
            files = collect(job.client, job.record)
        except JobError as error:
            self._fail(job, error)
        else:
            job.must_stay |= bool(files.skipped)
            if files.others:
                note(f"the other files that the job made are in {files.others_folder}")
        job.is_collected = True

    def _fail(self, job: Followed, error: JobError) -> None:
        """Report an error in one job's files, so that the other jobs can go on. Raise any other error."""
        if error.fault.cause not in FILE_CAUSES:
            raise error
        note(str(error))
        job.must_stay = job.has_failed = True


def _by_client(jobs: Sequence[AnyFollowed]) -> dict[Client, list[AnyFollowed]]:
    return by_gateway((job.client, job) for job in jobs)


def _ids(jobs: Sequence[AnyFollowed]) -> list[str]:
    return [job.record.id for job in jobs]


def _update(jobs: Sequence[AnyFollowed], records: Sequence[JobRecord]) -> None:
    for job, record in zip(jobs, records, strict=True):
        job.record = record


def _check_quiet_job(followed: Followed) -> None:
    """Tell the user why a job is waiting. Cancel it if the batch system has held it and nothing will release it."""
    before, job = followed.record, followed.client.status(followed.record.id)
    followed.record = job
    request = followed.request
    is_stuck = job.fails_at is not None and request and not request.has_condor_command("periodic_release")
    is_waiting = bool(job.waits_for) or job.state in (State.READY, State.QUEUED, State.HELD, State.SUSPENDED)
    if is_stuck or (is_waiting and job.why != before.why and sys.stderr.isatty()):
        note(printable(f"job {job.id} is {job.state}: {about(followed.client, job, job.why)}"))
    if is_stuck:
        followed.client.control(Order.CANCEL, job.id)


def _read_streams(
    client: Client, job_id: str, streams: Sequence[Stream]
) -> Iterator[tuple[Stream, bytes | JobError] | None]:
    """Yield the streams' output until the job ends, and None now and then while there is no output.

    Each stream is read by its own thread, and ends with an empty piece or with its error.
    """
    arrivals: Queue[tuple[Stream, bytes | JobError] | Exception | None] = Queue(maxsize=4)

    def follow(stream: Stream | None) -> None:
        try:
            if stream is None or not read(stream):
                client.wait(job_id)
        except Exception as error:
            arrivals.put(error)
        arrivals.put(None)

    def read(stream: Stream) -> bool:
        try:
            for piece in client.output(job_id, stream, follow=True):
                arrivals.put((stream, piece))
        except JobError as error:
            arrivals.put((stream, error))
            return False
        arrivals.put((stream, b""))
        return True

    sources: Sequence[Stream | None] = streams or [None]
    for source in sources:
        threading.Thread(target=follow, name=READER_THREAD, args=[source], daemon=True).start()
    running = len(sources)
    while running:
        try:
            arrival = arrivals.get(timeout=_POLL_SECONDS)
        except Empty:
            yield None
            continue
        if isinstance(arrival, Exception):
            raise arrival
        if arrival:
            yield arrival
        else:
            running -= 1  # A thread's last item is None.
