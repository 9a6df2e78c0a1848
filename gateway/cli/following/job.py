"""Following a single job: showing its output as it comes, and fetching its files at its end."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, Queue

from gateway.cli.following.followed import POLL_SECONDS, QUIET_SECONDS, Followed
from gateway.cli.hints import about
from gateway.cli.job_names import Placed
from gateway.cli.terminal import note
from gateway.client import Client, JobError, Order, State, collect
from gateway.client.client import Stream

READER_THREAD = "follower"  # the name of each thread that reads a stream


class FollowedJob(Followed):
    def __init__(self, placed: Placed) -> None:
        super().__init__(placed)
        self._unshown = dict.fromkeys(self._streams(self.record), 0)  # the offset in each that is not all shown yet
        self._is_fetched = False

    @property
    def may_be_removed(self) -> bool:
        return self._is_fetched and not (self._unshown or self._must_stay)

    def follow(self, meanwhile: Callable[[], None]) -> None:
        if self._unshown or not self.has_ended:
            self._show(meanwhile)
        if not self.has_ended:
            self.record = self.client.wait(self.record.id)
        self.fetch_ended()

    def fetch_ended(self) -> None:
        if self._is_fetched or not self.has_ended:
            return
        try:
            files = collect(self.client, self.record)
        except JobError as error:
            self._fail(error)
        else:
            self._must_stay |= bool(files.skipped)
            if files.others:
                note(f"the other files that the job made are in {files.others_folder}")
        self._is_fetched = True

    def save_unshown(self) -> None:
        if not self.has_ended:
            return
        self.fetch_ended()
        for stream, shown in list(self._unshown.items()):
            for path in self._save_stream(self.record, stream, shown):
                note(f"the {stream} of job {self.record.id} is in {path}")
            del self._unshown[stream]

    def _show(self, meanwhile: Callable[[], None]) -> None:
        next_look = time.monotonic() + QUIET_SECONDS
        for arrival in _read_streams(self.client, self.record.id, list(self._unshown)):
            if arrival:
                next_look = time.monotonic() + QUIET_SECONDS
                self._show_piece(*arrival)
            elif time.monotonic() >= next_look:
                self._look_at_waiting()
                next_look = time.monotonic() + QUIET_SECONDS
            meanwhile()

    def _show_piece(self, stream: Stream, piece: bytes | JobError) -> None:
        """Show one piece of output. An empty piece or an error ends its stream."""
        if isinstance(piece, JobError):
            if self._is_site_file(stream, piece):
                note(str(piece))
            else:
                self._fail(piece)
            del self._unshown[stream]
        elif not piece:
            del self._unshown[stream]
        else:
            try:
                self._screens[stream].write(piece)
            except BrokenPipeError:
                del self._unshown[stream]  # Its reader, such as `head`, wants no more of it.
                raise
            self._unshown[stream] += len(piece)

    def _look_at_waiting(self) -> None:
        """Tell the user why the job is waiting, and cancel it if it is stuck."""
        before, job = self.record, self.client.status(self.record.id)
        self.record = job
        is_stuck = self._is_stuck(job)
        is_waiting = bool(job.waits_for) or job.state in (State.READY, State.QUEUED, State.HELD, State.SUSPENDED)
        if is_stuck or (is_waiting and job.why != before.why and sys.stderr.isatty()):
            note(f"job {job.id} is {job.state}: {about(self.client, job, job.why)}")
        if is_stuck:
            self.client.control(Order.CANCEL, job.id)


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
            arrival = arrivals.get(timeout=POLL_SECONDS)
        except Empty:
            yield None
            continue
        if isinstance(arrival, Exception):
            raise arrival
        if arrival:
            yield arrival
        else:
            running -= 1  # A thread's last item is None.
