"""Keeping a job running for just as long as a test needs."""

import fcntl

from tests.lab.waiting import wait_until


class Gate:
    """A shell script runs `gate.wait`, and stands there until the gate is opened or its folder removed."""

    def __init__(self, folder):
        self._closed = folder / "gate-closed"
        self._closed.touch()
        self._lock = folder / "gate-lock"
        self._lock.touch()
        loop = f"timeout --foreground 300 sh -c 'while [ -e {self._closed} ]; do sleep 0.1; done'"
        # The lock shows that the job is alive wherever it runs: its pid means nothing outside GRAM5's namespace.
        self.wait = f"flock --shared {self._lock} {loop}"

    def open(self):
        self._closed.unlink(missing_ok=True)

    def is_occupied(self):
        with self._lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def await_job(self):
        wait_until(self.is_occupied, "a job to reach the gate")

    def await_empty(self):
        wait_until(lambda: not self.is_occupied(), "the job to leave the gate")
