"""The states of a job, and every step between them."""

from enum import StrEnum, auto


class State(StrEnum):
    ACCEPTED = auto()  # saved; waits for its owner's commit or uploads
    PREPARING = auto()  # its inputs are being fetched
    READY = auto()  # waits for room under a cap, or for its owner to release it
    SUBMITTING = auto()  # given to the job manager, which may or may not have started it
    QUEUED = auto()
    RUNNING = auto()
    HELD = auto()
    SUSPENDED = auto()
    FINISHING = auto()  # has ended; its output is being delivered
    DONE = auto()  # exited by itself, with any exit code
    FAILED = auto()
    CANCELLED = auto()


ENDED = frozenset({State.DONE, State.FAILED, State.CANCELLED})
BATCH = frozenset({State.QUEUED, State.RUNNING, State.HELD, State.SUSPENDED})
WITH_MANAGER = BATCH | {State.SUBMITTING}
WAITING = frozenset({State.ACCEPTED, State.PREPARING, State.READY, State.SUBMITTING, State.QUEUED, State.HELD})

TRANSITIONS = {
    State.ACCEPTED: {State.PREPARING, State.FAILED, State.CANCELLED},
    State.PREPARING: {State.READY, State.FAILED, State.CANCELLED},
    State.READY: {State.SUBMITTING, State.FAILED, State.CANCELLED},
    State.SUBMITTING: {*BATCH, State.FINISHING},
    # Any batch state may follow any other, because the gateway may not see the states in between.
    State.QUEUED: {*BATCH, State.FINISHING},
    State.RUNNING: {*BATCH, State.FINISHING},
    State.HELD: {*BATCH, State.FINISHING},
    State.SUSPENDED: {*BATCH, State.FINISHING},
    State.FINISHING: {*ENDED},
    # Only its owner's restart takes a job out of an end state: to deliver its output again, or to run again.
    State.DONE: {State.FINISHING, State.PREPARING},
    State.FAILED: {State.FINISHING, State.PREPARING},
    State.CANCELLED: set(),
}
