"""Text that comes from a DRMAA program, and warnings that go to its user."""

import logging
from functools import cache

from infoprovider.support.quoting import printable


def as_text(value: object) -> str:
    """Return a value as text. Programs give bytes, paths and numbers where DRMAA wants a string."""
    return value.decode() if isinstance(value, bytes) else str(value)


@cache
def warn(message: str) -> None:
    """Log a warning, only once however many jobs it is true of."""
    logging.getLogger("gateway.drmaa").warning(printable(message))
