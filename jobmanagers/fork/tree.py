"""All the processes of one job. Their supervisor is a subreaper, so they stay its descendants whatever they do."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from jobmanagers.fork import linux, marks, processes
from jobmanagers.fork.usage import CopyUsage

_REAP_BATCH = 256  # so that a job that forks without end cannot keep its supervisor from other work
_KILL_SECONDS = 10  # after this, a process is stuck in the kernel or belongs to another user
_STOP_ROUNDS = 50
_PAUSE_SECONDS = 0.005


class ProcessTree:
    """Starts, measures, signals and reaps the processes of one job. Making one makes this process a subreaper."""

    def __init__(self, job_number: int) -> None:
        processes.check_kernel()
        linux.become_subreaper()
        self._job_number = job_number
        # A Popen that is dropped would reap its process, and its usage would be lost.
        self._started: list[subprocess.Popen[bytes]] = []
        self._copy_by_pid: dict[int, int] = {}
        self._suspended = False
        self.usage: list[CopyUsage] = []  # of each copy
        self.is_empty = True

    @property
    def has_running_copy(self) -> bool:
        """Whether the first process of any copy is still there."""
        return bool(self._copy_by_pid)

    @property
    def statuses(self) -> list[int]:
        """Each copy's exit code, or minus its signal. One that is stuck in the kernel will die of its SIGKILL."""
        return [-signal.SIGKILL if child.returncode is None else child.returncode for child in self._started]

    def start_copy(self, spawn: Callable[[], subprocess.Popen[bytes]]) -> None:
        """Start one more copy of the job with `spawn`, and mark it."""
        copy = len(self._started)
        marks.set_mark(self._job_number, copy)
        process = spawn()
        self._started.append(process)
        self._copy_by_pid[process.pid] = copy
        self.usage.append(CopyUsage())
        self.is_empty = False

    def reap(self, group_signal: int | None = None) -> bool:
        """Collect children that have ended, and send `group_signal` to their groups. Return whether more may wait."""
        if group_signal is None and self._suspended:
            group_signal = signal.SIGSTOP
        for _ in range(_REAP_BATCH):
            try:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                self.is_empty = True
                return False
            if ended is None:
                return False
            if group_signal:
                _signal_group_of(ended.si_pid, group_signal)
            copy = self._copy_of_child(ended.si_pid)
            _, status, usage = os.wait4(ended.si_pid, 0)
            self.usage[copy].add_reaped(usage)
            if self._copy_by_pid.pop(ended.si_pid, None) is not None:
                self._started[copy].returncode = os.waitstatus_to_exitcode(status)
        return True

    def sample(self) -> bool:
        """Bring `usage` up to date. Return whether the processes or their memory changed since the last sample."""
        copy_by_pid: dict[int, int] = {}
        members: list[list[processes.Process]] = [[] for _ in self.usage]
        for process in processes.descendants():
            copy = copy_by_pid.get(process.parent)
            if copy is None:
                copy = self._copy_of_child(process.pid)
            copy_by_pid[process.pid] = copy
            members[copy].append(process)
            if self._suspended and process.is_running:
                process.send_signal(signal.SIGSTOP)
        changes = [usage.add_sample(group) for usage, group in zip(self.usage, members, strict=True)]
        return any(changes)

    def suspend(self) -> None:
        """Stop all processes. Any that are left running are stopped by the next `sample`.

        Each is stopped after its parent. Otherwise a shell with job control would see its command stop, and continue.
        """
        self._suspended = True
        for _ in range(_STOP_ROUNDS):
            self.reap()
            running = {process.pid: process for process in processes.descendants() if process.is_running}
            if not running:
                return
            for process in running.values():
                if process.parent not in running:
                    process.send_signal(signal.SIGSTOP)
            time.sleep(_PAUSE_SECONDS)

    def resume(self) -> None:
        self._suspended = False
        for process in reversed(processes.descendants()):
            process.send_signal(signal.SIGCONT)

    def terminate(self) -> None:
        """Ask every process to end."""
        for process in processes.descendants():
            process.send_signal(signal.SIGTERM)
        self.resume()

    def kill(self) -> None:
        """Kill every process, and wait until they are gone."""
        deadline = time.monotonic() + _KILL_SECONDS
        while not self.is_empty and time.monotonic() < deadline:
            # Our own children first, newest first: that is quick enough to catch one that keeps forking and exiting.
            for pid in reversed(processes.own_children()):
                with suppress(PermissionError):
                    os.kill(pid, signal.SIGKILL)
            if self.reap(signal.SIGKILL):
                continue
            for process in processes.descendants():
                process.send_signal(signal.SIGKILL)
            if not self.is_empty:
                time.sleep(_PAUSE_SECONDS)

    def _copy_of_child(self, pid: int) -> int:
        """Return the copy that a child belongs to.

        An orphan that has dropped its mark counts towards the first copy.
        """
        if pid in self._copy_by_pid:
            return self._copy_by_pid[pid]
        if len(self.usage) > 1:
            copy = marks.marked_copy(pid, self._job_number)
            if copy is not None and copy < len(self.usage):
                return copy
        return 0


def _signal_group_of(zombie: int, number: int) -> None:
    """Signal the zombie's whole process group, so that no process can escape by forking.

    The group's id cannot be reused until the zombie is reaped.
    """
    group = os.getpgid(zombie)
    if group != os.getpgrp():
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
