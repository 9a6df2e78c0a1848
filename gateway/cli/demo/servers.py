"""Runs the demo's servers, and ends them however the demo ends."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_START_SECONDS = 60


@contextmanager
def running(
    name: str, command: Sequence[str | Path], log: Path, is_ready: Callable[[], bool], stop: signal.Signals
) -> Iterator[None]:
    """Run a server for as long as the context lasts. Raises OSError if it does not start."""
    with log.open("w") as output:
        # In a session of its own, Ctrl-C does not reach it, and so the servers end in order.
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, start_new_session=True
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if server.poll() is not None or time.monotonic() > deadline:
                raise OSError(f"{name} did not start\n{log.read_text(errors='replace')}".strip())
            time.sleep(0.05)
        yield
    finally:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # for a second Ctrl-C
        server.send_signal(stop)
        server.wait()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
