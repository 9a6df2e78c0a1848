"""Following an array: fetching its tasks' files as they end, and showing their output in order."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from gateway.cli.following.followed import FILE_CAUSES, POLL_SECONDS, QUIET_SECONDS, Followed
from gateway.cli.hints import about
from gateway.cli.job_names import Placed
from gateway.cli.task_reports import TaskProgress, can_be_rerun, short_id
from gateway.cli.terminal import STATUS_LINE, note
from gateway.client import JobError, JobRecord, Order, Tasks, TaskState
from gateway.client.client import Stream
from gateway.client.layout import job_folder
from gateway.client.results import Collector
from gateway.client.tasks import ENDED_TASKS, count
from gateway.client.transfers import FileInHand
from gateway.model.documents import FileList
from infoprovider.support.quoting import printable
from jobmanagers.arrays import PLATFORM, task_id

_PAUSE_SECONDS = 0.2  # lets the ends of several tasks be fetched together
_PAUSE_PER_TASK = 2e-5  # The list of a large array's tasks takes time to make and to read.
_HELD_PER_LOOK = 500
_MAY_BE_STARTING = 2000  # the first of the waiting tasks
_MAX_HELD_BYTES = 8 << 20  # of output that waits for its turn; more is fetched when that comes

_Output = dict[Stream, bytes]  # a task's streams, each with its content if that is at hand


@dataclass
class _Head:
    """The task whose output is being shown, and how much of it has been."""

    number: int
    restarts: int = 0
    offsets: dict[Stream, int] = field(default_factory=dict)


class FollowedArray(Followed):
    def __init__(self, placed: Placed) -> None:
        super().__init__(placed)
        self._collector = Collector(self.client, self.record)
        self._tasks: Tasks | None = None
        self._fetched: dict[TaskState, set[int]] = {state: set() for state in ENDED_TASKS}
        self._never_started: set[int] = set()
        self._is_all_fetched = False
        self._unshown: dict[int, _Output] = {}  # the ended tasks that have output
        self._held_bytes = 0  # of that output, in memory
        self._turns: Iterable[int] = ()
        self._head: _Head | None = None
        self._has_others = False
        self._last_why: str | None = None
        receipt = self.client.receipts.load(self.record)
        self._platforms = dict(enumerate(receipt.variables.get(PLATFORM, ()), 1)) if receipt else {}

    @property
    def may_be_removed(self) -> bool:
        """Whether all its results are here. An array whose tasks failed stays, so that they can be rerun."""
        return self._is_all_fetched and not (self._unshown or self._must_stay or can_be_rerun(self.record))

    def follow(self, meanwhile: Callable[[], None]) -> None:
        progress, next_read, next_look = TaskProgress(), 0.0, time.monotonic() + QUIET_SECONDS
        try:
            while True:
                tasks = self._update(POLL_SECONDS)
                self._show_ended()
                if self.has_ended:
                    break
                if time.monotonic() >= next_read:
                    self._show_running(tasks)
                    next_read = time.monotonic() + POLL_SECONDS
                if time.monotonic() >= next_look:
                    self._look_at_waiting(tasks)
                    next_look = time.monotonic() + QUIET_SECONDS
                progress.show(self.record)
                meanwhile()
                time.sleep(_PAUSE_SECONDS + _PAUSE_PER_TASK * count(self.record, *ENDED_TASKS))
        finally:
            STATUS_LINE.clear()

    def fetch_ended(self) -> None:
        self._update(0)

    def expect_cancel(self) -> None:
        """Note the tasks that will have left nothing to fetch, unless each is to get its events in a log."""
        receipt = self.client.receipts.load(self.record)
        if not (receipt and receipt.log):
            waiting = self.client.tasks(self.record.id).numbers(TaskState.WAITING)
            self._never_started = set(islice(waiting, _MAY_BE_STARTING, None))

    def save_unshown(self) -> None:
        self._update(0)
        saved, head = [], self._head
        for task in self.client.task_records(self.record.id, sorted(self._unshown)):
            offsets = head.offsets if head and head.number == task.task else {}
            for stream in self._unshown[task.task or 0]:
                saved += self._save_stream(task, stream, offsets.get(stream))
            del self._unshown[task.task or 0]
        if saved:
            note(f"the tasks' output that was not shown is in {job_folder(self.record.id)}")

    def _update(self, timeout: float) -> Tasks:
        """Wait a while for more tasks to end, and fetch the files of all that have."""
        known = count(self._tasks.job, *ENDED_TASKS) if self._tasks else None
        tasks = self.client.tasks(self.record.id, ended=known, timeout=timeout)
        if self._tasks is None:
            self._turns = tasks.numbers()
            self._next_turn()
        earlier, self._tasks, self.record = self._tasks, tasks, tasks.job
        for state, fetched in self._fetched.items():
            has_changed = not earlier or earlier.ranges.get(state) != tasks.ranges.get(state)
            if has_changed or len(fetched) < count(tasks.job, state):
                ended = set(tasks.numbers(state))
                fetched &= ended  # A task that is rerun will be fetched again.
                if state is TaskState.CANCELLED:
                    fetched |= ended & self._never_started
                self._fetch(sorted(ended - fetched), fetched)
        self._is_all_fetched = self.has_ended
        return tasks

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
            self._must_stay |= bool(files.skipped)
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
            self._must_stay = True  # It was rerun after its turn, and `get` fetches its output.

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
            pieces = [content[offset:]] if content else self.client.output(task, stream, offset=offset)
            for piece in filter(None, pieces):
                if not head.offsets and head.number in self._platforms:
                    note(f"task {head.number}, on {self._platforms[head.number]}:")
                self._screens[stream].write(piece)
                head.offsets[stream] = head.offsets.get(stream, 0) + len(piece)
        except JobError as error:
            if error.fault.cause not in FILE_CAUSES or (is_final and not self._is_site_file(stream, error)):
                self._fail(error)

    def _look_at_waiting(self, tasks: Tasks) -> None:
        """Say why no task runs. Cancel the tasks that are stuck."""
        held = self.client.task_records(self.record.id, islice(tasks.numbers(TaskState.HELD), _HELD_PER_LOOK))
        if stuck := [task.id for task in held if self._is_stuck(task)]:
            others = f", and so are {len(stuck) - 1} more" if len(stuck) > 1 else ""
            why = about(self.client, self.record, self.client.status(stuck[0]).why)
            note(f"task {short_id(stuck[0])} is held{others}: {why}")
            self.client.control(Order.CANCEL, *stuck)
        elif sys.stderr.isatty() and not count(tasks.job, TaskState.RUNNING, *ENDED_TASKS):
            job = self.client.status(self.record.id)
            if job.why != self._last_why:
                note(f"job {short_id(job.id)} is {job.state}: {about(self.client, job, job.why)}")
            self._last_why = job.why
