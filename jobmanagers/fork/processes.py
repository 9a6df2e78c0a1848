"""Finds, measures and signals processes through /proc. Any of them may end, and its pid be reused, at any moment."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from jobmanagers.fork import linux

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024
_PF_FORKNOEXEC = 0x40
_FEW_PAGE_FAULTS = 32
# The process has ended, or it runs a setuid program and we may not read it.
OUT_OF_REACH = (FileNotFoundError, ProcessLookupError, PermissionError)


class Process(NamedTuple):
    """A snapshot of a process. Its pid and its start time together identify it, even after the pid is reused."""

    pid: int
    started: int  # clock ticks since boot
    parent: int
    state: str
    threads: list[str]
    folder: str  # where /proc shows its memory
    own_cpu: float  # seconds
    reaped_cpu: float  # seconds, of the children that it has waited for
    resident: int  # KiB, with all that it shares
    page_faults: int
    has_run_exec: bool

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.started

    @property
    def is_running(self) -> bool:
        """Whether it is neither stopped nor dead."""
        return self.state not in "TtZX"

    @property
    def may_be_in_vfork(self) -> bool:
        """Whether it may be borrowing its parent's memory until exec. /proc then shows all of that as its own too."""
        age = _ticks_since_boot() - self.started
        return not self.has_run_exec and self.page_faults < _FEW_PAGE_FAULTS and age < _TICKS_PER_SECOND

    def exists(self) -> bool:
        """Return whether this same process still exists, and not just another with its pid."""
        current = find(self.pid)
        return current is not None and current.started == self.started

    def send_signal(self, number: int) -> None:
        """Signal the process, unless it has ended."""
        with suppress(*OUT_OF_REACH):
            folder = os.open(f"/proc/{self.pid}", os.O_RDONLY)
            try:
                if self.exists():
                    linux.send_signal(folder, number)
            finally:
                os.close(folder)

    def memory(self) -> int:
        """Return the KiB that it has in RAM, without mapped files, which the kernel can drop."""
        try:
            sizes = _read_sizes(f"{self.folder}/status")
        except OUT_OF_REACH:
            return 0
        return sizes.get(b"RssAnon:", 0) + sizes.get(b"RssShmem:", 0)

    def proportional_memory(self) -> int:
        """Like `memory`, but divide each page among the processes that share it. Slow for a large process."""
        try:
            sizes = _read_sizes(f"{self.folder}/smaps_rollup")
        except OUT_OF_REACH:
            return self.memory()
        return sizes.get(b"Pss:", 0) - sizes.get(b"Pss_File:", 0)


def check_kernel() -> None:
    """Raise OSError unless this kernel can list a process's children, and signal a process by its folder."""
    folder = os.open("/proc/self", os.O_RDONLY)
    try:
        linux.send_signal(folder, 0)
        os.stat("/proc/thread-self/children")
    except OSError as error:
        raise OSError(f"fork jobs need Linux 5.1 or later, with CONFIG_PROC_CHILDREN ({error})") from None
    finally:
        os.close(folder)


def find(pid: int) -> Process | None:
    """Return a snapshot of the process, or None if it has ended or cannot be read."""
    folder = f"/proc/{pid}"
    try:
        fields = live_fields = _read_stat(folder)
        threads = [str(pid)]
        if int(fields[20]) > 1:
            threads = os.listdir(f"{folder}/task") or threads
            if fields[3] == b"Z":  # only its first thread has ended
                folder = f"{folder}/task/{threads[-1]}"
                live_fields = _read_stat(folder)
    except OUT_OF_REACH:
        return None
    return Process(
        pid=pid,
        started=int(fields[22]),
        parent=int(fields[4]),
        state=live_fields[3].decode(),
        threads=threads,
        folder=folder,
        own_cpu=(int(fields[14]) + int(fields[15])) / _TICKS_PER_SECOND,
        reaped_cpu=(int(fields[16]) + int(fields[17])) / _TICKS_PER_SECOND,
        resident=int(live_fields[24]) * _PAGE_KIB,
        page_faults=int(fields[10]) + int(fields[12]),
        has_run_exec=not int(fields[9]) & _PF_FORKNOEXEC,
    )


def own_children() -> list[int]:
    """Return the pids of this process's children, oldest first. None can be reused until it is reaped."""
    return [int(pid) for pid in read("/proc/thread-self/children").split()]


def descendants() -> list[Process]:
    """Return this process's descendants, each after its parent. One that starts or is orphaned now may be missed."""
    found: dict[int, Process] = {}
    waiting = [process for process in map(find, own_children()) if process]
    while waiting:
        process = waiting.pop()
        if process.pid not in found:
            found[process.pid] = process
            waiting += _children(process)
    return list(found.values())


def read(path: str) -> bytes:
    """Return the contents of a file in /proc."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while piece := os.read(descriptor, 8192):
            content += piece
        return content
    finally:
        os.close(descriptor)


def _children(parent: Process) -> list[Process]:
    listed_at = _ticks_since_boot()
    pids: list[int] = []
    for thread in parent.threads:
        with suppress(*OUT_OF_REACH):
            pids += map(int, read(f"/proc/{parent.pid}/task/{thread}/children").split())
    # The parent's pid, or a child's, may have been reused by an unrelated process since it was listed.
    if not pids or not parent.exists():
        return []
    return [child for child in map(find, pids) if child and child.started <= listed_at]


def _ticks_since_boot() -> int:
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND)


def _read_stat(folder: str) -> list[bytes]:
    """Return the fields of `stat` under their numbers in proc(5). The second, the name, may hold any character."""
    return [b"", b"", b"", *read(f"{folder}/stat").rpartition(b")")[2].split()]


def _read_sizes(path: str) -> dict[bytes, int]:
    """Return the Rss and Pss lines of a file in /proc, as KiB by label."""
    rows = [line.split() for line in read(path).split(b"\n") if line.startswith((b"Rss", b"Pss"))]
    return {row[0]: int(row[1]) for row in rows}
