"""Writes the lines of the gateway's log, for the launcher and the server."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from gateway.model.encoding import encode

_PRIORITIES = {"critical": b"<2>", "error": b"<3>", "warn": b"<4>", "info": b"<6>", "debug": b"<7>"}


def log(level: str, message: str) -> None:
    write_line(level, {"message": message})


def write_line(level: str, fields: Mapping[str, object]) -> None:
    """Write one line of JSON to standard error. For systemd's journal it starts with a priority, which that removes."""
    line = encode({"time": datetime.now(UTC), "level": level, **fields}) + b"\n"
    # A log on a full disk must not stop jobs.
    with suppress(OSError):
        if _is_journal():
            line = _PRIORITIES[level] + line
        sys.stderr.buffer.write(line)
        sys.stderr.buffer.flush()


@cache
def _is_journal() -> bool:
    stream = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
