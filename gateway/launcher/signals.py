"""Keeps signal handlers out of a piece of code."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blocked(number: signal.Signals) -> Iterator[None]:
    """Block a signal, so that its handler cannot run inside the `with` block."""
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
