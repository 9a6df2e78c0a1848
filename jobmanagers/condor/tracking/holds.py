"""What one of HTCondor's holds means for a job: who can release it, or why no release would help."""

import errno
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import Holder, Outcome, Status, exceeded

BY_OWNER = "at its owner's request"  # the reason that the gateway gives HTCondor
LIMIT_SUBCODES = {"max_cpu_time": 9001, "max_memory": 9002}  # marks a hold as the gateway's own
CANNOT_START = Fault(Cause.NOT_EXECUTABLE, "the executable cannot be started", "executable")


class HoldCode(IntEnum):
    """Values of HoldReasonCode."""

    USER_REQUEST = 1
    JOB_POLICY = 3
    CANNOT_START = 6
    CANNOT_OPEN_OUTPUT = 7
    CANNOT_OPEN_INPUT = 8
    OUTPUT_TRANSFER = 12
    INPUT_TRANSFER = 13
    CANNOT_ENTER_DIRECTORY = 14
    SUBMITTED_ON_HOLD = 15
    INPUT_TOO_LARGE = 32
    OUTPUT_TOO_LARGE = 33
    OUT_OF_RESOURCES = 34
    JOB_DURATION = 46
    EXECUTE_DURATION = 47


_BAD_EXE_FORMAT = 193  # Windows's ENOEXEC
_OUT_OF_DISK = 104  # a subcode of OUT_OF_RESOURCES
_LIMITS_BY_SUBCODE = {subcode: limit for limit, subcode in LIMIT_SUBCODES.items()}
_MACHINE_LACKS_FILES = (HoldCode.CANNOT_OPEN_OUTPUT, HoldCode.CANNOT_OPEN_INPUT, HoldCode.CANNOT_ENTER_DIRECTORY)
_TRANSFER_ADVICE = "If the machine cannot see the head node's files, the site's admin must set condor.always_transfer"
_TOO_DEEP = (
    "some results did not come back: their folders are nested deeper than HTCondor's MAX_REMAP_RECURSIONS allows, "
    "or transfer_output_remaps has a cycle"
)


def held(status: Status, hold: Mapping[str, Any], job: JobDescription) -> Status:
    """Add a hold to a status. `hold` is the event or the job's ad. A hold that ends the job has an outcome."""
    code, subcode = hold.get("HoldReasonCode", 0), hold.get("HoldReasonSubCode", 0)
    reason = hold.get("HoldReason", "no reason given")
    status = replace(status, reason=f"HTCondor holds it: {reason}", held_by=_holder(code, reason))
    if code in _MACHINE_LACKS_FILES:
        return replace(status, reason=f"{status.reason.rstrip('.')}. {_TRANSFER_ADVICE}")
    if fault := _own_limit(code, subcode, job):
        return replace(status, outcome=Outcome(fault=fault))
    if code == HoldCode.OUTPUT_TRANSFER and "remaps resulted in a cycle" in reason:
        return replace(status, reason=_TOO_DEEP, outcome=Outcome(fault=Fault(Cause.TRANSFER, _TOO_DEEP)))
    if fault := _beyond_release(code, subcode):
        return replace(status, outcome=Outcome(fault=replace(fault, message=f"{fault.message}: {reason}")))
    return status


def _holder(code: int, reason: str) -> Holder:
    if code == HoldCode.SUBMITTED_ON_HOLD:
        return Holder.OWNER
    if code == HoldCode.USER_REQUEST:
        return Holder.OWNER if reason.startswith(BY_OWNER) else Holder.ADMIN
    return Holder.SYSTEM


def _own_limit(code: int, subcode: int, job: JobDescription) -> Fault | None:
    if code == HoldCode.JOB_DURATION and job.resources.wall_time:
        return exceeded("max_wall_time", job.resources)
    if code == HoldCode.JOB_POLICY and subcode in _LIMITS_BY_SUBCODE:
        return exceeded(_LIMITS_BY_SUBCODE[subcode], job.resources)
    return None


def _beyond_release(code: int, subcode: int) -> Fault | None:
    """The fault of a hold that would only come again after a release. A failed step's subcode is the system's error."""
    match code, subcode:
        case HoldCode.CANNOT_START, _ if subcode in (errno.ENOENT, errno.ENOEXEC, errno.EACCES, _BAD_EXE_FORMAT):
            return CANNOT_START
        case HoldCode.OUTPUT_TRANSFER, errno.ENOENT:
            return Fault(Cause.TRANSFER, "an output is missing", "file_stage_out")
        case HoldCode.INPUT_TRANSFER, errno.ENOENT:
            return Fault(Cause.TRANSFER, "an input is missing", "file_stage_in")
        case HoldCode.INPUT_TOO_LARGE, _:
            return _limit("its inputs are too large to transfer; send less, or raise max_transfer_input_mb")
        case HoldCode.OUTPUT_TOO_LARGE, _:
            return _limit("its results are too large to transfer; leave less, or raise max_transfer_output_mb")
        case HoldCode.OUT_OF_RESOURCES, _ if subcode == _OUT_OF_DISK:
            return _limit("it used more disk than was set aside; ask for more, with (disk=SIZE)")
        case HoldCode.OUT_OF_RESOURCES, _:
            advice = "it used more memory than was set aside; ask for more, with (min_memory=SIZE)"
            return _limit(advice, "max_memory")
        case HoldCode.JOB_DURATION | HoldCode.EXECUTE_DURATION, _:
            return _limit("it ran for longer than the pool allows", "max_wall_time")
    return None


def _limit(problem: str, attribute: str = "") -> Fault:
    return Fault(Cause.LIMIT, f"the job was ended because {problem}. HTCondor says", attribute)
