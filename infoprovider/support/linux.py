"""Settings of a process that only Linux's prctl(2) can change."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4


def die_with_parent(parent: int) -> None:
    """Ask the kernel to kill this process when its parent exits, even if it is stuck in a library by then."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def own_proc_files() -> None:
    """Give /proc/self to the present user. After a change of user with no exec, it stays root's."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1)
