"""The names and values that DRMAA 1.0's Python binding fixes."""

from typing import NamedTuple

TIMEOUT_WAIT_FOREVER = -1
TIMEOUT_NO_WAIT = 0
JOB_IDS_SESSION_ANY = "DRMAA_JOB_IDS_SESSION_ANY"
JOB_IDS_SESSION_ALL = "DRMAA_JOB_IDS_SESSION_ALL"
SUBMISSION_STATE_ACTIVE = "drmaa_active"
SUBMISSION_STATE_HOLD = "drmaa_hold"
PLACEHOLDER_HD = "$drmaa_hd_ph$"
PLACEHOLDER_WD = "$drmaa_wd_ph$"
PLACEHOLDER_INCR = "$drmaa_incr_ph$"


# These are plain strings, not enums, because programs print them and put them in their own records.
class JobState:
    """The values that `Session.jobStatus` returns."""

    UNDETERMINED = "undetermined"
    QUEUED_ACTIVE = "queued_active"
    SYSTEM_ON_HOLD = "system_on_hold"
    USER_ON_HOLD = "user_on_hold"
    USER_SYSTEM_ON_HOLD = "user_system_on_hold"
    RUNNING = "running"
    SYSTEM_SUSPENDED = "system_suspended"
    USER_SUSPENDED = "user_suspended"
    USER_SYSTEM_SUSPENDED = "user_system_suspended"
    DONE = "done"
    FAILED = "failed"


class JobControlAction:
    """The operations that `Session.control` takes."""

    SUSPEND = "suspend"
    RESUME = "resume"
    HOLD = "hold"
    RELEASE = "release"
    TERMINATE = "terminate"


class JobSubmissionState:
    """The values of a template's `jobSubmissionState`."""

    HOLD_STATE = SUBMISSION_STATE_HOLD
    ACTIVE_STATE = SUBMISSION_STATE_ACTIVE


class Version(NamedTuple):
    """A version of the DRMAA standard."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class JobInfo(NamedTuple):
    """How a job ended, as `Session.wait` returns it.

    Attributes:
        jobId: The job's id.
        hasExited: Whether it has an exit code of its own.
        hasSignal: Whether a signal ended it.
        terminatedSignal: The name of that signal, such as "SIGKILL", or else "".
        hasCoreDump: Always false, because the gateway does not know.
        wasAborted: Whether it has neither an exit code nor a signal.
        exitStatus: Its exit code. After signal N this is 128 + N, and for an aborted job it is 1.
        resourceUsage: Those that are known of `wallclock`, `cpu`, `memory_mib`, `submission_time`, `start_time` and
            `end_time`, as text.
    """

    jobId: str
    hasExited: bool
    hasSignal: bool
    terminatedSignal: str
    hasCoreDump: bool
    wasAborted: bool
    exitStatus: int
    resourceUsage: dict[str, str]


def as_text(value: object) -> str:
    """Return a value as text. Programs give bytes, paths and numbers where DRMAA wants a string."""
    return value.decode() if isinstance(value, bytes) else str(value)
