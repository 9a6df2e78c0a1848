"""Waiting for what another program does, without guessing how long it takes."""

import time


def wait_until(probe, what="the condition", timeout=60):
    """Call `probe` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(1.5 * pause, 0.1)
    return result
