"""How hard a server is working."""

import time
from contextlib import suppress

import psutil

from tests.lab import wait_until


def cpu_seconds(server):
    """Return the CPU time of the server's living processes. That leaves out what runs its jobs."""
    top, total = psutil.Process(server.process.pid), 0
    for process in [top, *top.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def await_quiet(server):
    """Let a new server finish the work of its start, such as making keys in advance."""

    def is_quiet():
        before = cpu_seconds(server)
        time.sleep(0.3)
        return cpu_seconds(server) - before < 0.03

    wait_until(is_quiet, "the server to finish the work of its start")
