"""Runs fork jobs, each under a detached copy of this small process that records how it ended.

This file is a program of its own, started once for each agent, and imports only the standard library: forking it
takes a millisecond, where a fresh Python would take twenty. It reads one order a line, and answers each with the
job's id once the job's supervisor exists. A job has two files:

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

CANCEL, SUSPEND, RESUME = b"c", b"s", b"r"
GRACE = 2  # seconds from SIGTERM to SIGKILL
RECORD_SIZE = 4096


class Order(TypedDict):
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
    ended_by: NotRequired[str]  # "cancel" or "wall_time"
    status: NotRequired[int]  # the exit code, or minus the signal
    wall_time: NotRequired[float]
    cpu_time: NotRequired[float]
    memory: NotRequired[int]


def main() -> None:
    # Nothing below here is the gateway's child, so whatever kills the gateway's processes passes its jobs by.
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == parent:
        time.sleep(0.001)
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if sys.platform == "linux":
        # A job keeps its share of the processors, but its start interrupts nobody.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for line in sys.stdin:
        order: Order = json.loads(line)
        # If this fails, the agent finds neither a supervisor nor a record, and says so.
        with contextlib.suppress(OSError):
            fork_supervisor(order)
        with contextlib.suppress(BrokenPipeError):
            os.write(1, order["id"].encode() + b"\n")


def fork_supervisor(order: Order) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkfifo(order["control"], 0o600)
    with open(order["control"], "r+b", buffering=0) as control:
        if os.fork():
            return
        try:
            os.setsid()
            supervise(order, control.fileno())
        finally:
            os._exit(0)


def supervise(order: Order, control: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    record = os.open(order["record"], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # Takes the room now, so that a disk that fills up cannot lose the exit code. And the claim must be on
        # the disk before the job starts, or a power cut could have it run twice.
        os.write(record, b" " * RECORD_SIZE)
        os.fsync(record)
        result = run(order, control)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        result = {"error": str(error)[:300]}
    os.pwrite(record, json.dumps(result).encode(), 0)
    os.close(control)


def run(order: Order, control: int) -> Record:
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    started = time.monotonic()
    deadline = started + order["wall_time"] if order["wall_time"] else None
    result: Record = {}
    processes = [spawn_first(order)]
    group = processes[0].pid
    try:
        processes += [spawn(order, group) for _ in range(order["count"] - 1)]
        while None in [process.poll() for process in processes]:
            timeout = None if deadline is None else max(0, deadline - time.monotonic())
            ready = select.select([child_ended, control], [], [], timeout)[0]
            command = os.read(ready[0], 1) if ready else None
            if command in (None, CANCEL) and "ended_by" not in result:
                result["ended_by"] = "cancel" if command else "wall_time"
                deadline = time.monotonic() + GRACE
                signal_group(group, signal.SIGTERM, signal.SIGCONT)
            elif command is None:
                for process in processes:  # by id, since one may have left the group
                    process.kill()
                deadline = None
            elif control in ready[:1] and command in (SUSPEND, RESUME):
                signal_group(group, signal.SIGSTOP if command == SUSPEND else signal.SIGCONT)
    finally:
        signal_group(group, signal.SIGKILL)

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    result["status"] = min((process.returncode for process in processes), key=lambda code: (code == 0, code > 0))
    result["wall_time"] = round(time.monotonic() - started, 3)
    result["cpu_time"] = round(usage.ru_utime + usage.ru_stime, 3)
    result["memory"] = usage.ru_maxrss // 1024
    return result


def spawn_first(order: Order) -> subprocess.Popen[bytes]:
    """Does as a shell does with a script that has no #! line, and explains the kernel's answer to a wrong one."""
    try:
        return spawn(order, 0)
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
        return spawn(order, 0)


def spawn(order: Order, group: int) -> subprocess.Popen[bytes]:
    def set_limits() -> None:
        if seconds := order["cpu_time"]:
            lower_limit(resource.RLIMIT_CPU, seconds, seconds + GRACE)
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
            process_group=group,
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


def signal_group(group: int, *signals: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for number in signals:
            os.killpg(group, number)


if __name__ == "__main__":
    main()
