"""Marks each process with its job and copy, so that it can be found when its parent processes no longer show that.

The mark is the soft value of RLIMIT_LOCKS, a limit that Linux keeps but has not applied since 2.4. Every descendant
inherits it, whatever it does to its session, its environment or its descriptors.
"""

import os
import resource
import signal
from contextlib import suppress

from jobmanagers.fork import processes

_RLIMIT_LOCKS = 10
_JOB_NUMBERS = 2**42 - 11  # a prime
_COPY_NUMBERS = 2**20
_EMPTY_SEARCHES = 3  # a process that forks and exits can escape one search
_MAX_SEARCHES = 100


def job_number(record: str) -> int:
    """Hash the path of a job's record, which no other job on this machine has."""
    return 1 + int.from_bytes(os.fsencode(record)) % _JOB_NUMBERS


def set_mark(job: int, copy: int) -> None:
    """Mark this process, and so the children that it starts from now on."""
    _, hard = resource.getrlimit(_RLIMIT_LOCKS)
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(_RLIMIT_LOCKS, (job * _COPY_NUMBERS + copy, hard))


def marked_copy(pid: int, job: int) -> int | None:
    """Return the copy of `job` that a process belongs to, or None if it has no mark of that job."""
    with suppress(*processes.OUT_OF_REACH):
        words = processes.read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split()
        if words and words[0].isdigit():
            marked_job, copy = divmod(int(words[0]), _COPY_NUMBERS)
            if marked_job == job:
                return copy
    return None


def kill_marked(job: int) -> None:
    """Kill every process that has the job's mark. Reads all of /proc, so call it in a thread."""
    killed: set[tuple[int, int]] = set()
    empty_searches = 0
    for _ in range(_MAX_SEARCHES):
        killed_before = len(killed)
        for name in reversed(os.listdir("/proc")):
            if not name.isdigit() or marked_copy(int(name), job) is None:
                continue
            process = processes.find(int(name))
            # The pid may have been reused between the first look at its mark and `find`.
            if process and marked_copy(process.pid, job) is not None:
                process.send_signal(signal.SIGKILL)
                killed.add(process.identity)
        empty_searches = empty_searches + 1 if len(killed) == killed_before else 0
        if empty_searches == _EMPTY_SEARCHES:
            return
