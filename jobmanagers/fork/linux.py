"""The Linux system calls that a supervisor needs. They go through ctypes, because some builds of Python lack them."""

import ctypes
import os
import signal
import struct
import time

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_SEND_SIGNAL = 424
_SIGEV_SIGNAL = 0
_SIGEVENT_SIZE = 64

_libc = ctypes.CDLL(None, use_errno=True)
_librt = ctypes.CDLL("librt.so.1", use_errno=True)  # has the timers, before glibc 2.34
# Looked up once, and not again in each supervisor.
_prctl, _syscall = _libc.prctl, _libc.syscall
_timer_create, _timer_settime = _librt.timer_create, _librt.timer_settime


def set_process_name(name: bytes) -> None:
    """Set the name that `top` shows and `killall` matches. Linux keeps 15 bytes of it."""
    _check(_prctl(_PR_SET_NAME, name))


def become_subreaper() -> None:
    """Become the parent of every descendant that is orphaned, in place of init."""
    _check(_prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)))


def send_signal(proc_folder: int, number: int) -> None:
    """Signal the process whose folder in /proc is open as `proc_folder`. Unlike a pid, that never means another."""
    _check(_syscall(*map(ctypes.c_long, (_SYS_PIDFD_SEND_SIGNAL, proc_folder, number, 0, 0))))


def continue_every(seconds: int) -> None:
    """Have the kernel send this process SIGCONT at intervals, so that SIGSTOP cannot stop it for long."""
    event = struct.pack("Pii", 0, signal.SIGCONT, _SIGEV_SIGNAL).ljust(_SIGEVENT_SIZE, b"\0")
    timer = ctypes.c_void_p()
    _check(_timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)))
    _check(_timer_settime(timer, 0, struct.pack("4l", seconds, 0, seconds, 0), None))


def _check(result: int) -> None:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
