"""Runs fork jobs, each under a detached copy of this small process that records how it ended.

This file is a program of its own, started once for each agent, and imports only the standard library and its own
package: forking it takes a millisecond, where a fresh Python would take twenty. It reads one order a line, and answers
each with the job's id once the job's supervisor exists. A job has two files:

- the control FIFO, which its supervisor holds open for as long as it lives, and reads commands from;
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
from jobmanagers.fork.tree import ProcessTree

CANCEL, SUSPEND, RESUME = b"c", b"s", b"r"
GRACE = 2  # seconds from SIGTERM to SIGKILL
RECORD_SIZE = 4096
PROCESS_NAME = b"gridgate-fork"  # so that a user's `killall python3` passes it by

# A supervisor ends its job at one of these, and survives every other signal that a job may send its parent.
ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
FAULT_SIGNALS = (signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
LONGEST_STOP = 2  # seconds for which SIGSTOP can hold a supervisor up

# Seconds between samples of a job's usage: short while its memory changes, and longer while it does not.
SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 1.0
LONGEST_PAUSE_WITH_MEMORY_LIMIT = 0.25
# The most of one core that sampling may take, in each case. A very large job is therefore sampled less often.
BUSY_SHARE, IDLE_SHARE = 0.05, 0.005
CORES = os.cpu_count() or 1


class JobSpec(TypedDict):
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
    error: NotRequired[str]  # why it could not be started
    # "cancel", "wall_time", "cpu_time", "memory", the name of a signal that the supervisor got, or None if the job
    # ended by itself. An earlier release's supervisor writes only the first two, and otherwise leaves the key out.
    ended_by: NotRequired[str | None]
    status: NotRequired[int]  # the exit code, or minus the signal
    wall_time: NotRequired[float]
    cpu_time: NotRequired[float]  # of all copies together
    memory: NotRequired[int]  # MiB, at the peak of the largest copy


def main() -> None:
    # Nothing below here is the gateway's child, so whatever kills the gateway's processes passes its jobs by.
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
    # A job keeps its share of the processors, but its start interrupts nobody.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for line in sys.stdin:
        order: JobSpec = json.loads(line)
        # If this fails, the agent finds neither a supervisor nor a record, and says so.
        with contextlib.suppress(OSError):
            fork_supervisor(order)
        with contextlib.suppress(BrokenPipeError):
            os.write(1, order["id"].encode() + b"\n")


def catch_signal(*_: object) -> None:
    """Do nothing. A job would inherit a signal that is ignored, but not one that is caught."""


def fork_supervisor(order: JobSpec) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkfifo(order["control"], 0o600)
    with open(order["control"], "r+b", buffering=0) as control:
        if os.fork():
            return
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # until there are handlers for them
            os.setsid()
            supervise(order, control.fileno())
        finally:
            os._exit(0)


def supervise(order: JobSpec, control: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    record = os.open(order["record"], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # Takes the room now, so that a disk that fills up cannot lose the exit code. And the claim must be on
        # the disk before the job starts, or a power cut could have it run twice.
        os.write(record, b" " * RECORD_SIZE)
        os.fsync(record)
        result = Supervisor(order, control).run()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        result = {"error": str(error)[:300]}
    os.pwrite(record, json.dumps(result).encode(), 0)
    os.close(control)


class Supervisor:
    """Runs one job, applies its limits and its owner's commands, and leaves none of its processes behind."""

    def __init__(self, order: JobSpec, control: int) -> None:
        self._order = order
        self._control = control
        self._tree = ProcessTree(marks.job_number(order["record"]))
        self._ending_signal: str | None = None
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, catch_signal)
        for number in ENDING_SIGNALS:
            signal.signal(number, self._on_ending_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        linux.continue_every(LONGEST_STOP)
        self._started = time.monotonic()
        self._pause = SHORTEST_PAUSE
        self._next_sample = self._started + SHORTEST_PAUSE

    def run(self) -> Record:
        tree = self._tree
        try:
            tree.start_copy(lambda: spawn_first(self._order))
            for _ in range(self._order["count"] - 1):
                tree.start_copy(lambda: spawn(self._order))
            ended_by = self._watch()
            if not tree.is_empty:
                self._give_grace()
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
        deadline = self._started + (self._order["wall_time"] or float("inf"))
        while True:
            command = self._wait(deadline)
            if self._ending_signal:
                return self._ending_signal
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

    def _give_grace(self) -> None:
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
        ready, _, _ = select.select([self._wakeups, self._control], [], [], timeout)
        if self._wakeups in ready:
            os.read(self._wakeups, 4096)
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
            longest = LONGEST_PAUSE_WITH_MEMORY_LIMIT if self._order["memory"] else LONGEST_PAUSE
            self._pause = min(self._pause * 1.5, max(longest, cost / IDLE_SHARE))
        until_cpu_limit = max(SHORTEST_PAUSE, cost / BUSY_SHARE, self._cpu_time_left() / CORES)
        self._next_sample = time.monotonic() + min(self._pause, until_cpu_limit)

    def _is_over_memory(self) -> bool:
        if not self._order["memory"]:
            return False
        return max(usage.peak_memory for usage in self._tree.usage) > self._order["memory"] * 1024

    def _cpu_time_left(self) -> float:
        """Return the seconds that are left to the copy that has used most."""
        if not self._order["cpu_time"]:
            return float("inf")
        return self._order["cpu_time"] - max(usage.cpu_time for usage in self._tree.usage)

    def _on_ending_signal(self, number: int, _frame: object) -> None:
        self._ending_signal = signal.Signals(number).name


def spawn_first(order: JobSpec) -> subprocess.Popen[bytes]:
    """Does as a shell does with a script that has no #! line, and explains the kernel's answer to a wrong one."""
    try:
        return spawn(order)
    except OSError as error:
        if error.filename != order["argv"][0] or error.errno not in (errno.ENOEXEC, errno.ENOENT):
            raise
        with open(order["argv"][0], "rb") as executable:
            first_line = executable.readline(256)
        if error.errno == errno.ENOENT and first_line.startswith(b"#!"):
            raise OSError(f"there is no interpreter {os.fsdecode(first_line[2:-1])!r}") from None
        if b"\0" in first_line:
            raise OSError(f"{error.filename} was not built for this machine") from None
        order["argv"].insert(0, "/bin/sh")
        return spawn(order)


def spawn(order: JobSpec) -> subprocess.Popen[bytes]:
    """Start one copy, in a process group of its own, so that its `kill 0` reaches no other."""

    def set_limits() -> None:
        """Have the kernel limit each process too: it acts between samples, and even if the supervisor is killed."""
        if seconds := order["cpu_time"]:
            # A second late, so that the supervisor always sees that the limit was passed.
            lower_limit(resource.RLIMIT_CPU, seconds + 1, seconds + 1 + GRACE)
        if mebibytes := order["memory"]:
            # Not RLIMIT_AS, which would count the address space that Java and Go reserve and never use.
            lower_limit(resource.RLIMIT_DATA, mebibytes << 20, mebibytes << 20)

    with (
        open(order["stdin"], "rb", buffering=0, opener=open_at_once) as stdin,
        open(order["stdout"], "ab", buffering=0, opener=open_at_once) as stdout,
        open(order["stderr"], "ab", buffering=0, opener=open_at_once) as stderr,
    ):
        return subprocess.Popen(
            order["argv"],
            env=order["environment"],
            cwd=order["directory"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
            preexec_fn=set_limits if order["cpu_time"] or order["memory"] else None,
        )


def lower_limit(kind: int, soft: int, hard: int) -> None:
    """The gateway may itself run under a limit, which only root could raise."""
    _, ceiling = resource.getrlimit(kind)
    ceiling = hard if ceiling == resource.RLIM_INFINITY else ceiling
    resource.setrlimit(kind, (min(soft, ceiling), min(hard, ceiling)))


def open_at_once(path: str, flags: int) -> int:
    """Opening a FIFO would otherwise wait for its other end, with nobody listening for a cancel."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


if __name__ == "__main__":
    main()
