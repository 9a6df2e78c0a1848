"""Runs fork jobs, each under a detached copy of this small process that records how it ended.

This file is a program of its own, started once for each agent, and imports only the standard library and its own
package: forking it takes a millisecond, where a fresh Python would take twenty. It reads one `JobSpec` a line, and
answers with the job's id once the job has a supervisor, or with its id and why it cannot have one now. A supervisor
runs one job at a time. A job has two files:

- the control FIFO, which its supervisor holds open until the job has ended, and reads commands from;
- the record. Whoever creates it has the sole right to start the job. It is blank until the job has ended.
"""

import contextlib
import errno
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from typing import NotRequired, TypedDict

if __name__ == "__main__":
    # Python runs this file without site-packages, to keep it small.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

from jobmanagers.fork import linux, marks
from jobmanagers.fork.handover import Handover
from jobmanagers.fork.tree import ProcessTree

CANCEL, SUSPEND, RESUME = b"c", b"s", b"r"
GRACE = 2  # seconds from SIGTERM to SIGKILL
RECORD_SIZE = 4096
PROCESS_NAME = b"gridgate-fork"  # so that a user's `killall python3` does not match it

# A supervisor ends its job at one of these, and survives every other signal that a job may send its parent.
ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
FAULT_SIGNALS = (signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
LONGEST_STOP = 2  # seconds for which SIGSTOP can stop a supervisor

# Seconds between samples of a job's usage: short while its memory changes, and longer while it does not.
SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 1.0
LONGEST_PAUSE_WITH_MEMORY_LIMIT = 0.25
# The largest share of one core that sampling may take, in each case. A very large job is therefore sampled less often.
BUSY_SHARE, IDLE_SHARE = 0.05, 0.005
CORES = os.cpu_count() or 1


class JobSpec(TypedDict):
    """What the agent sends to start a job. Times are in seconds, and memory is in MiB."""

    id: str
    control: str
    record: str
    argv: list[str]
    environment: dict[str, str]
    directory: str
    stdin: str
    stdout: str
    stderr: str
    count: int
    wall_time: int | None
    cpu_time: int | None
    memory: int | None


class Record(TypedDict):
    """How a job ended. It is written to the job's record file as JSON."""

    error: NotRequired[str]  # why it could not be started
    # "cancel", "wall_time", "cpu_time", "memory", the name of a signal that the supervisor got, or None if the job
    # ended by itself. An earlier release's supervisor writes only the first two, and otherwise leaves the key out.
    ended_by: NotRequired[str | None]
    status: NotRequired[int]  # the exit code, or minus the signal
    wall_time: NotRequired[float]
    cpu_time: NotRequired[float]  # of all copies together
    memory: NotRequired[int]  # MiB, at the peak of the largest copy


def main() -> None:
    """Detach from the agent, then start a supervisor for each job that arrives on standard input."""
    # Leave the gateway's process tree, so that killing the gateway's processes does not kill its jobs.
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == parent:
        time.sleep(0.001)
    os.setsid()
    linux.set_process_name(PROCESS_NAME)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *ENDING_SIGNALS, *FAULT_SIGNALS}:
        signal.signal(number, catch_signal)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A job keeps its share of the processors, but does not preempt other processes when it starts.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    handover = Handover()
    for line in sys.stdin.buffer:
        spec: JobSpec = json.loads(line)
        answer = spec["id"]
        try:
            start_supervisor(spec, line, handover)
        except FileExistsError:
            pass  # An earlier attempt has started it.
        except OSError as error:
            answer += f" {error.strerror}"
        with contextlib.suppress(BrokenPipeError):
            os.write(1, f"{answer}\n".encode())


def catch_signal(*_: object) -> None:
    """Do nothing. A job would inherit a signal that is ignored, but not one that is caught."""


def start_supervisor(spec: JobSpec, line: bytes, handover: Handover) -> None:
    """Claim the job by creating its record, and give it to a free supervisor or a new one. Only the spawner returns.

    Raises OSError if the job is already claimed, or there is no room for its record or its process.
    """
    with contextlib.suppress(FileExistsError):
        os.mkfifo(spec["control"], 0o600)
    with open(spec["control"], "r+b", buffering=0) as control:
        record = os.open(spec["record"], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(record, "wb") as file:
                file.write(b" " * RECORD_SIZE)  # so that a full disk cannot lose the exit code
            if handover.give(line, control.fileno()) or os.fork():
                return
        except OSError:
            os.unlink(spec["record"])
            raise
        try:
            handover.close_spawners_end()
            supervise_jobs(spec, control.fileno(), handover)
        finally:
            os._exit(0)


def supervise_jobs(spec: JobSpec, control: int, handover: Handover) -> None:
    """Turn this new process into a supervisor. Run the job, and then any others that come straight after it."""
    signals = Signals()
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    while supervise(spec, control, signals) and (job := handover.take()):
        line, control = job
        spec = json.loads(line)
        signals.ending = None  # One that came between the jobs was meant for neither.


def supervise(spec: JobSpec, control: int, signals: "Signals") -> bool:
    """Run the job, and write the result to its record.

    Return whether this process may take another job: nothing is left of this one, and no signal told it to end.
    """
    record = os.open(spec["record"], os.O_WRONLY)
    is_free = False
    try:
        os.fsync(record)  # before the job starts, or it could run twice after a power cut
        tree = ProcessTree(marks.job_number(spec["record"]))
        result = Supervisor(spec, control, tree, signals).run()
        is_free = tree.is_empty
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        result = {"error": str(error)[:300]}
    os.pwrite(record, json.dumps(result).encode(), 0)
    os.close(record)
    os.close(control)
    return is_free and not signals.ending


class Signals:
    """Handles a supervisor's signals. Each one makes `wakeups` readable."""

    def __init__(self) -> None:
        self.ending: str | None = None  # the name of a signal that told the supervisor to end
        for number in ENDING_SIGNALS:
            signal.signal(number, self._on_ending_signal)
        self.wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, catch_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        linux.continue_every(LONGEST_STOP)

    def _on_ending_signal(self, number: int, _frame: object) -> None:
        self.ending = signal.Signals(number).name


class Supervisor:
    """Runs one job, applies its limits and its owner's commands, and leaves none of its processes behind."""

    def __init__(self, spec: JobSpec, control: int, tree: ProcessTree, signals: Signals) -> None:
        self._spec = spec
        self._control = control
        self._tree = tree
        self._signals = signals
        self._started = time.monotonic()
        self._pause = SHORTEST_PAUSE
        self._next_sample = self._started + SHORTEST_PAUSE

    def run(self) -> Record:
        """Run the job to its end. The status of the worst copy is reported: a signal, then a failure, then success."""
        tree = self._tree
        try:
            tree.start_copy(lambda: spawn_first(self._spec))
            for _ in range(self._spec["count"] - 1):
                tree.start_copy(lambda: spawn(self._spec))
            ended_by = self._watch()
            if not tree.is_empty:
                self._terminate_gracefully()
        finally:
            tree.kill()
        return Record(
            ended_by=ended_by,
            status=min(tree.statuses, key=lambda code: (code == 0, code > 0)),
            wall_time=round(time.monotonic() - self._started, 3),
            cpu_time=round(sum(usage.cpu_time for usage in tree.usage), 3),
            memory=max(max(usage.peak_memory, usage.largest_process) for usage in tree.usage) // 1024,
        )

    def _watch(self) -> str | None:
        """Wait until the job ends by itself, or return why it must be ended."""
        deadline = self._started + (self._spec["wall_time"] or float("inf"))
        while True:
            command = self._wait(deadline)
            if self._signals.ending:
                return self._signals.ending
            if command == CANCEL:
                return "cancel"
            if self._is_over_memory():
                return "memory"
            if self._cpu_time_left() < 0:
                return "cpu_time"
            if not self._tree.has_running_copy:
                return None
            if time.monotonic() >= deadline:
                return "wall_time"
            if command == SUSPEND:
                self._tree.suspend()
                self._next_sample = time.monotonic()
            elif command == RESUME:
                self._tree.resume()

    def _terminate_gracefully(self) -> None:
        """Send SIGTERM, and give the processes time to end. A job that is over its memory gets none."""
        if self._is_over_memory():
            return
        deadline = time.monotonic() + GRACE
        self._tree.terminate()
        while not self._tree.is_empty and not self._is_over_memory() and time.monotonic() < deadline:
            self._wait(deadline)

    def _wait(self, deadline: float) -> bytes | None:
        """Sleep until something happens, bring the job's usage up to date, and return the next command, if any."""
        timeout = max(0, min(deadline, self._next_sample) - time.monotonic())
        ready, _, _ = select.select([self._signals.wakeups, self._control], [], [], timeout)
        if self._signals.wakeups in ready:
            os.read(self._signals.wakeups, 4096)
        more_to_reap = self._tree.reap()
        if time.monotonic() >= self._next_sample and not self._tree.is_empty:
            self._sample()
        if more_to_reap:
            signal.raise_signal(signal.SIGCHLD)
        return os.read(self._control, 1) if self._control in ready else None

    def _sample(self) -> None:
        cpu_before = time.process_time()
        changed = self._tree.sample()
        cost = time.process_time() - cpu_before
        if changed:
            self._pause = max(SHORTEST_PAUSE, cost / BUSY_SHARE)
        else:
            longest = LONGEST_PAUSE_WITH_MEMORY_LIMIT if self._spec["memory"] else LONGEST_PAUSE
            self._pause = min(self._pause * 1.5, max(longest, cost / IDLE_SHARE))
        until_cpu_limit = max(SHORTEST_PAUSE, cost / BUSY_SHARE, self._cpu_time_left() / CORES)
        self._next_sample = time.monotonic() + min(self._pause, until_cpu_limit)

    def _is_over_memory(self) -> bool:
        if not self._spec["memory"]:
            return False
        return max(usage.peak_memory for usage in self._tree.usage) > self._spec["memory"] * 1024

    def _cpu_time_left(self) -> float:
        """Return the seconds that are left to the copy that has used most."""
        if not self._spec["cpu_time"]:
            return float("inf")
        return self._spec["cpu_time"] - max(usage.cpu_time for usage in self._tree.usage)


def spawn_first(spec: JobSpec) -> subprocess.Popen[bytes]:
    """Start the first copy.

    For a missing interpreter or a binary for another machine, raise an OSError that says so plainly.
    """
    try:
        return spawn(spec)
    except OSError as error:
        if error.filename != spec["argv"][0] or error.errno not in (errno.ENOEXEC, errno.ENOENT):
            raise
        with open(spec["argv"][0], "rb") as executable:
            first_line = executable.readline(256)
        if error.errno == errno.ENOENT and first_line.startswith(b"#!"):
            raise OSError(f"there is no interpreter {os.fsdecode(first_line[2:-1])!r}") from None
        raise OSError(f"{error.filename} was not built for this machine") from None


def spawn(spec: JobSpec) -> subprocess.Popen[bytes]:
    """Start one copy, in a process group of its own, so that its `kill 0` reaches no other."""

    def set_limits() -> None:
        """Set kernel limits on each process too. They apply between samples, and even if the supervisor is killed."""
        if seconds := spec["cpu_time"]:
            # A second late, so that the supervisor always sees that the limit was passed.
            lower_limit(resource.RLIMIT_CPU, seconds + 1, seconds + 1 + GRACE)
        if mebibytes := spec["memory"]:
            # Not RLIMIT_AS, which would count the address space that Java and Go reserve and never use.
            lower_limit(resource.RLIMIT_DATA, mebibytes << 20, mebibytes << 20)

    with (
        open(spec["stdin"], "rb", buffering=0, opener=open_without_waiting) as stdin,
        open(spec["stdout"], "ab", buffering=0, opener=open_without_waiting) as stdout,
        open(spec["stderr"], "ab", buffering=0, opener=open_without_waiting) as stderr,
    ):
        return subprocess.Popen(
            spec["argv"],
            env=spec["environment"],
            cwd=spec["directory"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
            preexec_fn=set_limits if spec["cpu_time"] or spec["memory"] else None,
        )


def lower_limit(kind: int, soft: int, hard: int) -> None:
    """Set a resource limit, but not above the current hard limit, which only root could raise."""
    _, ceiling = resource.getrlimit(kind)
    ceiling = hard if ceiling == resource.RLIM_INFINITY else ceiling
    resource.setrlimit(kind, (min(soft, ceiling), min(hard, ceiling)))


def open_without_waiting(path: str, flags: int) -> int:
    """Open a file without blocking. Opening a FIFO would wait for its other end, and a cancel would go unnoticed."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


if __name__ == "__main__":
    main()
