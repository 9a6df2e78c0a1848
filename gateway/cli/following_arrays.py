"""Following an array in `gridgate run`: fetching its tasks' files as they end, and showing their output in order."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from gateway.cli.hints import about
from gateway.cli.task_reports import TaskProgress, can_be_rerun, short_id
from gateway.cli.terminal import STATUS_LINE, Screen, note
from gateway.client import Cause, Client, JobError, JobRecord, Order, Request, Tasks, TaskState, download_all
from gateway.client.client import STREAMS, Stream
from gateway.client.input_files import is_absolute
from gateway.client.layout import job_folder
from gateway.client.results import Collector
from gateway.client.tasks import ENDED_TASKS, count
from gateway.client.transfers import FileInHand
from gateway.model.documents import FileList
from infoprovider.support.quoting import printable
from jobmanagers.arrays import PLATFORM, task_id
from jobmanagers.states import ENDED

FILE_CAUSES = (Cause.UNUSABLE_FILE, Cause.NOT_AUTHORISED, Cause.TRANSFER)
"""The causes of an error that concerns one job's files, so that the other jobs can go on."""

_POLL_SECONDS = 1  # between reads of a running task's output
_PAUSE_SECONDS = 0.2  # lets the ends of several tasks be fetched together
_PAUSE_PER_TASK = 2e-5  # The list of a large array's tasks takes time to make and to read.
_QUIET_SECONDS = 5  # between looks at why tasks are held, or why none runs
_HELD_PER_LOOK = 500
_MAY_BE_STARTING = 2000  # the first of the waiting tasks
_MAX_ERRORS = 10  # that are shown
_MAX_HELD_BYTES = 8 << 20  # of output that waits for its turn; more is fetched when that comes

_Output = dict[Stream, bytes]  # a task's streams, each with its content if that is at hand


@dataclass
class _Head:
    """The task whose output is being shown, and how much of it has been."""

    number: int
    restarts: int = 0
    offsets: dict[Stream, int] = field(default_factory=dict)


class FollowedArray:
    """One array of a run. `request` is None if this command did not submit it."""

    def __init__(self, client: Client, record: JobRecord, request: Request | None) -> None:
        self.client = client
        self.record = record
        self.must_stay = False  # something of it could not be fetched
        self.has_failed = False  # and that is an error
        self.is_removed = False
        self._request = request
        self._collector = Collector(client, record)
        self._errors = 0
        self._tasks: Tasks | None = None
        self._fetched: dict[TaskState, set[int]] = {state: set() for state in ENDED_TASKS}
        self._never_started: set[int] = set()
        self._is_all_fetched = False
        self._unshown: dict[int, _Output] = {}  # the ended tasks that have output
        self._held_bytes = 0  # of that output, in memory
        self._turns: Iterable[int] = ()
        self._head: _Head | None = None
        self._screens = {"stdout": Screen(sys.stdout), "stderr": Screen(sys.stderr)}
        self._has_others = False
        self._last_why: str | None = None
        receipt = client.receipts.load(record)
        self._platforms = dict(enumerate(receipt.variables.get(PLATFORM, ()), 1)) if receipt else {}

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED

    @property
    def may_be_removed(self) -> bool:
        """Whether all its results are here. An array whose tasks failed stays, so that they can be rerun."""
        return self._is_all_fetched and not (self._unshown or self.must_stay or can_be_rerun(self.record))

    def follow(self, meanwhile: Callable[[], None]) -> None:
        """Fetch and show until the array has ended."""
        progress, next_read, next_look = TaskProgress(), 0.0, time.monotonic() + _QUIET_SECONDS
        try:
            while True:
                tasks = self.update(_POLL_SECONDS)
                self._show_ended()
                if self.has_ended:
                    break
                if time.monotonic() >= next_read:
                    self._show_running(tasks)
                    next_read = time.monotonic() + _POLL_SECONDS
                if time.monotonic() >= next_look:
                    self._look_at_waiting(tasks)
                    next_look = time.monotonic() + _QUIET_SECONDS
                progress.show(self.record)
                meanwhile()
                time.sleep(_PAUSE_SECONDS + _PAUSE_PER_TASK * count(self.record, *ENDED_TASKS))
        finally:
            STATUS_LINE.clear()

    def update(self, timeout: float = 0) -> Tasks:
        """Wait a while for more tasks to end, and fetch the files of all that have."""
        known = count(self._tasks.job, *ENDED_TASKS) if self._tasks else None
        tasks = self.client.tasks(self.record.id, ended=known, timeout=timeout)
        if self._tasks is None:
            self._turns = tasks.numbers()
            self._next_turn()
        earlier, self._tasks, self.record = self._tasks, tasks, tasks.job
        for state, fetched in self._fetched.items():
            if (
                not earlier
                or earlier.ranges.get(state) != tasks.ranges.get(state)
                or len(fetched) < count(tasks.job, state)
            ):
                ended = set(tasks.numbers(state))
                fetched &= ended  # A task that is rerun will be fetched again.
                if state is TaskState.CANCELLED:
                    fetched |= ended & self._never_started
                self._fetch(sorted(ended - fetched), fetched)
        self._is_all_fetched = self.has_ended
        return tasks

    def expect_cancel(self) -> None:
        """Note the tasks that will have left nothing to fetch, unless each is to get its events in a log."""
        receipt = self.client.receipts.load(self.record)
        if not (receipt and receipt.log):
            waiting = self.client.tasks(self.record.id).numbers(TaskState.WAITING)
            self._never_started = set(islice(waiting, _MAY_BE_STARTING, None))

    def save_unshown(self) -> None:
        """After the array is cancelled, fetch its tasks' files, and save the output that has not been shown."""
        self.update()
        folder, has_saved = job_folder(self.record.id), False
        for task in self.client.task_records(self.record.id, sorted(self._unshown)):
            for stream in self._unshown[task.task or 0]:
                has_saved |= self._save_stream(task, stream)
            del self._unshown[task.task or 0]
        if has_saved:
            note(f"the tasks' output that was not shown is in {folder}")

    def _fetch(self, numbers: list[int], fetched: set[int]) -> None:
        if not numbers:
            return
        for task, listing in self.client.task_files(self.record.id, numbers):
            self._collector.add(task, listing)
            if isinstance(listing, FileList) and (output := self._output(task, listing)):
                self._await_turn(task.task or 0, output)
        try:
            files = self._collector.finish()
        except JobError as error:
            self._fail(error)
        else:
            self.must_stay |= bool(files.skipped)
            if files.others and not self._has_others:
                note(f"the tasks make other files too, such as {printable(str(files.others[0]))}")
                self._has_others = True
        fetched.update(numbers)

    def _output(self, task: JobRecord, listing: FileList) -> _Output:
        """Return the streams of an ended task that may have something to show."""
        if not task.has_directory:
            return dict.fromkeys(self._streams(task) if task.started_at else [], b"")
        has_room = self._held_bytes < _MAX_HELD_BYTES
        written = {
            file.path: file.content if has_room and isinstance(file, FileInHand) else b""
            for file in listing.files
            if file.size and file.path in (task.stdout, task.stderr)
        }
        streams = self._streams(task) if written else []
        return {stream: written[getattr(task, stream)] for stream in streams if getattr(task, stream) in written}

    def _await_turn(self, number: int, output: _Output) -> None:
        if self._head and number >= self._head.number:
            self._unshown[number] = output
            self._held_bytes += sum(map(len, output.values()))
        else:
            self.must_stay = True  # It was rerun after its turn, and `get` fetches its output.

    def _streams(self, task: JobRecord) -> list[Stream]:
        """Return the task's streams, but not one that the request sends to a file here."""
        receipt = self.client.receipts.load(task)
        saved = receipt.results if receipt else {}
        return [stream for stream in STREAMS if getattr(task, stream) not in (None, *saved)]

    def _next_turn(self) -> None:
        number = next(iter(self._turns), None)
        self._head = None if number is None else _Head(number)

    def _show_ended(self) -> None:
        """Show the output of the ended tasks whose turn has come."""
        while (head := self._head) and any(head.number in fetched for fetched in self._fetched.values()):
            if head.offsets:
                self._note_restart(head)
            for stream, content in self._unshown.get(head.number, {}).items():
                self._show_stream(head, stream, content)
                self._held_bytes -= len(content)
            self._unshown.pop(head.number, None)
            self._next_turn()

    def _show_running(self, tasks: Tasks) -> None:
        """Show what the task whose turn it is has written so far."""
        head = self._head
        if head and head.number in tasks.numbers(TaskState.RUNNING) and (task := self._note_restart(head)):
            for stream in self._streams(task):
                self._show_stream(head, stream, is_final=False)

    def _note_restart(self, head: _Head) -> JobRecord | None:
        """Return the task's record. If it has been retried, its output starts again."""
        task = next(self.client.task_records(self.record.id, [head.number]), None)
        if task and task.restarts != head.restarts:
            head.restarts, head.offsets = task.restarts, {}
        return task

    def _show_stream(self, head: _Head, stream: Stream, content: bytes = b"", *, is_final: bool = True) -> None:
        """Show the rest of a stream, from its `content` if that is at hand."""
        task, offset = task_id(self.record.id, head.number), head.offsets.get(stream, 0)
        try:
            for piece in filter(
                None, [content[offset:]] if content else self.client.output(task, stream, offset=offset)
            ):
                if not head.offsets and head.number in self._platforms:
                    note(f"task {head.number}, on {self._platforms[head.number]}:")
                self._screens[stream].write(piece)
                head.offsets[stream] = head.offsets.get(stream, 0) + len(piece)
        except JobError as error:
            # A stream in a file of the site's cannot be read from here, and stays after the array is removed.
            is_the_sites = is_absolute(getattr(self.record, stream) or "") and error.fault.cause is Cause.NOT_AUTHORISED
            if error.fault.cause not in FILE_CAUSES or (is_final and not is_the_sites):
                self._fail(error)

    def _save_stream(self, task: JobRecord, stream: Stream) -> bool:
        """Save a stream in the task's folder unless all of it has been shown, and return whether it was saved."""
        shown = self._head.offsets.get(stream, 0) if self._head and self._head.number == task.task else 0
        try:
            if shown and not any(self.client.output(task.id, stream, offset=shown)):
                return False
            if task.has_directory:
                return bool(download_all(self.client, task.id, job_folder(task.id), [getattr(task, stream)]))
            self.must_stay = True
        except JobError as error:
            self._fail(error)
        return False

    def _look_at_waiting(self, tasks: Tasks) -> None:
        """Say why no task runs. Cancel the tasks that the batch system has held, if nothing will release them."""
        held = self.client.task_records(self.record.id, islice(tasks.numbers(TaskState.HELD), _HELD_PER_LOOK))
        stuck = [task.id for task in held if task.fails_at is not None]
        if stuck and self._request and not self._request.has_condor_command("periodic_release"):
            others = f", and so are {len(stuck) - 1} more" if len(stuck) > 1 else ""
            why = about(self.client, self.record, self.client.status(stuck[0]).why)
            note(printable(f"task {short_id(stuck[0])} is held{others}: {why}"))
            self.client.control(Order.CANCEL, *stuck)
        elif sys.stderr.isatty() and not count(tasks.job, TaskState.RUNNING, *ENDED_TASKS):
            job = self.client.status(self.record.id)
            if job.why != self._last_why:
                note(printable(f"job {short_id(job.id)} is {job.state}: {about(self.client, job, job.why)}"))
            self._last_why = job.why

    def _fail(self, error: JobError) -> None:
        """Report an error in one task's files, so that the other tasks can go on. Raise any other error."""
        if error.fault.cause not in FILE_CAUSES:
            raise error
        self._errors += 1
        if self._errors <= _MAX_ERRORS:
            note(str(error))
        self.must_stay = self.has_failed = True
