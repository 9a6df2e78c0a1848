"""GRAM's numbers for states and errors, and how the gateway's states and faults map to them."""

from enum import IntEnum

from gateway.server.gram.wire import Fields, brief
from gateway.server.jobs.job import Job
from jobmanagers.faults import Cause, Fault
from jobmanagers.states import State


class GramState(IntEnum):
    """A job's state in GRAM. Each is one bit of a callback's mask."""

    PENDING = 1
    ACTIVE = 2
    FAILED = 4
    DONE = 8
    SUSPENDED = 16
    UNSUBMITTED = 32
    STAGE_IN = 64
    STAGE_OUT = 128


class Code(IntEnum):
    """The error codes that come from the protocol itself. `error_code` gives the code for a fault."""

    OK = 0
    TOO_LARGE = 10
    UNIMPLEMENTED = 27
    NO_PROXY = 29
    DRY_RUN = 41
    NO_SUCH_CALLBACK = 78
    BAD_PROTOCOL_VERSION = 91
    UNKNOWN_QUERY = 92
    UNKNOWN_SIGNAL = 108
    AWAITING_COMMIT = 110
    NO_JOB_TO_RESTART = 121
    SIZE_MISMATCH = 129
    STOPPED = 130
    NOT_TWO_PHASE = 133
    STILL_STREAMING = 161
    NOT_YOURS = 162


_STATES = {
    State.ACCEPTED: GramState.UNSUBMITTED,
    State.PREPARING: GramState.STAGE_IN,
    State.READY: GramState.PENDING,
    State.SUBMITTING: GramState.PENDING,
    State.QUEUED: GramState.PENDING,
    State.RUNNING: GramState.ACTIVE,
    State.HELD: GramState.SUSPENDED,
    State.SUSPENDED: GramState.SUSPENDED,
    State.FINISHING: GramState.STAGE_OUT,
    State.DONE: GramState.DONE,
    State.FAILED: GramState.FAILED,
    State.CANCELLED: GramState.FAILED,
}

# fmt: off
_BY_CAUSE = {
    Cause.SYNTAX: 48, Cause.SUBSTITUTION: 39, Cause.UNKNOWN_ATTRIBUTE: 1, Cause.MISSING_ATTRIBUTE: 81,
    Cause.WRONG_SHAPE: 134, Cause.BAD_VALUE: 147, Cause.UNSUPPORTED: 1, Cause.NO_MACHINE: 3,
    Cause.NOT_AUTHORISED: 7, Cause.PROXY_EXPIRED: 131, Cause.UNKNOWN_JOB: 156, Cause.WRONG_STATE: 94,
    Cause.UNUSABLE_FILE: 123, Cause.NOT_EXECUTABLE: 72, Cause.TRANSFER: 135,
    Cause.NEVER_STARTED: 111, Cause.CANCELLED: 8, Cause.REMOVED: 9, Cause.LIMIT: 9, Cause.SIGNAL: 17, Cause.LOST: 17,
    Cause.TASKS_FAILED: 17, Cause.SCHEDULER: 17, Cause.UNAVAILABLE: 3,
}
_BY_ATTRIBUTE = {
    Cause.WRONG_SHAPE: {
        "arguments": 50, "count": 51, "directory": 52, "dry_run": 53, "environment": 54, "executable": 55,
        "host_count": 56, "job_type": 57, "max_time": 58, "gram_my_job": 59, "project": 61, "queue": 62, "stderr": 63,
        "stdin": 64, "stdout": 65, "min_memory": 84, "max_memory": 85, "max_wall_time": 101, "max_cpu_time": 103,
        "save_state": 112, "restart": 113, "two_phase": 114, "stdout_position": 116, "stderr_position": 118,
        "remote_io_url": 127, "gass_cache": 137, "file_stage_in": 141, "file_stage_in_shared": 142,
        "file_stage_out": 143, "file_clean_up": 145, "scratch_dir": 146, "proxy_timeout": 153, "username": 166,
    },
    Cause.BAD_VALUE: {
        "max_time": 13, "count": 14, "job_type": 19, "gram_my_job": 20, "host_count": 35, "queue": 37, "dry_run": 53,
        "min_memory": 86, "max_memory": 87, "max_wall_time": 102, "max_cpu_time": 104, "restart": 113,
        "two_phase": 114, "stdout_position": 117, "stderr_position": 119, "save_state": 150, "proxy_timeout": 153,
        "condor_submit": 17,
    },
    Cause.UNSUPPORTED: {"job_type": 26},
    Cause.UNUSABLE_FILE: {
        "directory": 4, "executable": 5, "stdin": 11, "stdout": 73, "stderr": 74, "scratch_dir": 136, "gass_cache": 149,
    },
    Cause.TRANSFER: {"executable": 43, "stdin": 44, "stdout": 73, "stderr": 73, "file_stage_out": 155},
}
# fmt: on
_TRANSFER_TYPES = {43: "executable", 44: "stdin", 135: "filestagein", 155: "filestageout"}


def gram_state(job: Job) -> GramState:
    """Return the job's state as GRAM reports it."""
    # As in GRAM5, STAGE_OUT is for a job that has files to send other than stdout and stderr.
    if job.state is State.FINISHING and not job.request.description.outputs:
        return GramState.ACTIVE
    if job.state is State.READY and job.on_hold:
        return GramState.SUSPENDED
    return _STATES[job.state]


def error_code(fault: Fault | None) -> int:
    """Return GRAM's code for a fault. It depends on the cause, and sometimes on the RSL attribute."""
    if fault is None:
        return Code.OK
    return _BY_ATTRIBUTE.get(fault.cause, {}).get(fault.attribute, _BY_CAUSE[fault.cause])


def failure_code(job: Job) -> int:
    """Return GRAM's code for why the job failed, or 0 if it has not ended or did not fail."""
    return error_code(job.fault) if job.has_ended else Code.OK


def fault_fields(fault: Fault | None) -> Fields:
    """Return the extension fields that describe a fault."""
    if fault is None:
        return {}
    return {
        "gt3-failure-type": _TRANSFER_TYPES.get(error_code(fault)),
        "gt3-failure-message": brief(fault.message),
        "gt3-failure-source": brief(fault.source),
        "gt3-failure-destination": brief(fault.destination),
    }


def job_fields(job: Job) -> Fields:
    """Return the extension fields that say how a job ended."""
    exit_code = job.outcome.exit_code if job.state is State.DONE else None
    return {"exit-code": exit_code, **fault_fields(job.fault if job.has_ended else None)}
