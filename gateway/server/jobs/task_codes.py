"""How far each task of an array has got, as one byte for each task.

A task gets a record of its own only when something happens to it. Until then this byte is all that is kept of it, so
a waiting task costs almost nothing. The byte of a task that its owner has cleaned is in lower case.
"""

import re
from collections.abc import Iterator

from gateway.model.documents import TaskState

NEW = b"."  # no record; the gateway will give it to the job manager by itself
ANY_NEW = NEW + bytes(range(128, 228))  # the same, at the index of the number of retries that it has used
IN_BATCH = b":"  # no record; the job manager gets it with the whole array
WAITING, HELD, RUNNING, SUCCEEDED, FAILED, CANCELLED = b"W", b"H", b"R", b"S", b"F", b"C"
PARKED = b"P"  # its owner holds it, and no job manager has it

UNRECORDED = ANY_NEW + IN_BATCH
UNDER_WAY = b"WHRwhr"
UNFINISHED = UNRECORDED + UNDER_WAY + b"Pp"
ANY_FAILED, ANY_CANCELLED, CLEANED = b"Ff", b"Cc", b"whprsfc"
ALL = UNFINISHED + b"SFCsfc"
_STATES = {
    TaskState.WAITING: b"Ww",
    TaskState.HELD: b"HhPp",
    TaskState.RUNNING: b"Rr",
    TaskState.SUCCEEDED: b"Ss",
    TaskState.FAILED: ANY_FAILED,
    TaskState.CANCELLED: ANY_CANCELLED,
}


def code_at(codes: bytes, position: int) -> bytes:
    return codes[position : position + 1]


def with_code(codes: bytes, position: int, code: bytes) -> bytes:
    return codes[:position] + code + codes[position + 1 :]


def recoded(codes: bytes, wanted: bytes, code: bytes) -> bytes:
    """Give this code to all tasks that have one of the wanted codes."""
    return codes.translate(bytes.maketrans(wanted, code * len(wanted)))


def count(codes: bytes, wanted: bytes) -> int:
    """Return how many tasks have one of the wanted codes."""
    return len(codes) - len(codes.translate(None, wanted))


def positions(codes: bytes, wanted: bytes) -> Iterator[int]:
    return (found.start() for found in re.finditer(b"[%s]" % wanted, codes))


def runs(codes: bytes, wanted: bytes) -> Iterator[slice]:
    """Yield the positions that `positions` would, with each unbroken run of them as one slice."""
    return (slice(*found.span()) for found in re.finditer(b"[%s]+" % wanted, codes))


def all_cleaned(codes: bytes) -> bool:
    return count(codes, CLEANED) == len(codes)


def codes_by_state(*, on_hold: bool) -> dict[TaskState, bytes]:
    """Return the codes of each state that a client sees. `on_hold` says whether the owner holds the array."""
    of_unrecorded = TaskState.HELD if on_hold else TaskState.WAITING
    return _STATES | {of_unrecorded: _STATES[of_unrecorded] + UNRECORDED}
