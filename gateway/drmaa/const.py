"""The names and values that DRMAA 1.0's Python binding fixes."""

from typing import NamedTuple

ENCODING = "utf-8"
TIMEOUT_WAIT_FOREVER = -1
TIMEOUT_NO_WAIT = 0
SUBMISSION_STATE_ACTIVE = "drmaa_active"
SUBMISSION_STATE_HOLD = "drmaa_hold"

# These are bytes, as in PyPI's drmaa. `JobTemplate` has the placeholders as text.
JOB_IDS_SESSION_ANY = b"DRMAA_JOB_IDS_SESSION_ANY"
JOB_IDS_SESSION_ALL = b"DRMAA_JOB_IDS_SESSION_ALL"
PLACEHOLDER_HD = b"$drmaa_hd_ph$"
PLACEHOLDER_WD = b"$drmaa_wd_ph$"
PLACEHOLDER_INCR = b"$drmaa_incr_ph$"

# The C binding's names for a template's attributes.
REMOTE_COMMAND = b"drmaa_remote_command"
V_ARGV = b"drmaa_v_argv"
V_ENV = b"drmaa_v_env"
JOB_NAME = b"drmaa_job_name"
JOB_CATEGORY = b"drmaa_job_category"
JS_STATE = b"drmaa_js_state"
NATIVE_SPECIFICATION = b"drmaa_native_specification"
WD = b"drmaa_wd"
INPUT_PATH = b"drmaa_input_path"
OUTPUT_PATH = b"drmaa_output_path"
ERROR_PATH = b"drmaa_error_path"
JOIN_FILES = b"drmaa_join_files"
TRANSFER_FILES = b"drmaa_transfer_files"
START_TIME = b"drmaa_start_time"
DEADLINE_TIME = b"drmaa_deadline_time"
WCT_HLIMIT = b"drmaa_wct_hlimit"
WCT_SLIMIT = b"drmaa_wct_slimit"
DURATION_HLIMIT = b"drmaa_duration_hlimit"
DURATION_SLIMIT = b"drmaa_duration_slimit"
V_EMAIL = b"drmaa_v_email"
BLOCK_EMAIL = b"drmaa_block_email"

# The C binding's buffer sizes and end mark. Nothing here is limited by them.
ATTR_BUFFER = CONTACT_BUFFER = DRM_SYSTEM_BUFFER = DRMAA_IMPLEMENTATION_BUFFER = 1024
ERROR_STRING_BUFFER = JOBNAME_BUFFER = 1024
SIGNAL_BUFFER = 32
NO_MORE_ELEMENTS = 25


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


# The C binding's numbers for those values.
_STATES = {
    0x00: JobState.UNDETERMINED,
    0x10: JobState.QUEUED_ACTIVE,
    0x11: JobState.SYSTEM_ON_HOLD,
    0x12: JobState.USER_ON_HOLD,
    0x13: JobState.USER_SYSTEM_ON_HOLD,
    0x20: JobState.RUNNING,
    0x21: JobState.SYSTEM_SUSPENDED,
    0x22: JobState.USER_SUSPENDED,
    0x23: JobState.USER_SYSTEM_SUSPENDED,
    0x30: JobState.DONE,
    0x40: JobState.FAILED,
}
_ACTIONS = ("suspend", "resume", "hold", "release", "terminate")
job_state = status_to_string = _STATES.__getitem__
control_action_to_string = _ACTIONS.__getitem__
string_to_control_action = _ACTIONS.index
submission_state = (SUBMISSION_STATE_HOLD, SUBMISSION_STATE_ACTIVE).__getitem__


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
