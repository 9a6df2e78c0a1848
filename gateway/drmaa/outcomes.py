"""A gateway's records and faults in DRMAA's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.client import Cause, JobError, JobRecord, NoReply, State, Unreachable
from gateway.drmaa import errors
from gateway.drmaa.const import JobInfo, JobState

_STATES = {
    State.RUNNING: JobState.RUNNING,
    State.FINISHING: JobState.RUNNING,
    State.HELD: JobState.SYSTEM_ON_HOLD,
    State.SUSPENDED: JobState.USER_SUSPENDED,
    State.DONE: JobState.DONE,
    State.FAILED: JobState.FAILED,
    State.CANCELLED: JobState.FAILED,
}
_ERRORS: dict[Cause, type[errors.DrmaaException]] = {
    Cause.NOT_AUTHORISED: errors.AuthorizationException,
    Cause.PROXY_EXPIRED: errors.AuthorizationException,
    Cause.UNKNOWN_JOB: errors.InvalidJobException,
    Cause.UNAVAILABLE: errors.TryLaterException,
}
_SAME_EVERYWHERE = {1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 6: "SIGABRT", 9: "SIGKILL", 14: "SIGALRM", 15: "SIGTERM"}


def job_state(job: JobRecord) -> str:
    """Return the job's `JobState`."""
    state = _STATES.get(job.state, JobState.QUEUED_ACTIVE)
    if state in (JobState.QUEUED_ACTIVE, JobState.SYSTEM_ON_HOLD) and job.on_hold:
        return JobState.USER_ON_HOLD
    return JobState.UNDETERMINED if job.stale else state


def job_info(job: JobRecord) -> JobInfo:
    """Return how a job ended."""
    usage = {
        "submission_time": job.submitted_at,
        "start_time": job.started_at,
        "end_time": job.ended_at,
        "wallclock": job.wall_seconds,
        "cpu": job.cpu_seconds,
        "memory_mib": job.memory_mib,
    }
    # Many programs look only at the exit status, so a job with no exit code must not read as 0.
    status_without_code = 128 + job.signal if job.signal else 1
    return JobInfo(
        jobId=job.id,
        hasExited=job.exit_code is not None,
        hasSignal=bool(job.signal),
        terminatedSignal=_signal_name(job),
        hasCoreDump=False,
        wasAborted=job.exit_code is None and not job.signal,
        exitStatus=status_without_code if job.exit_code is None else job.exit_code,
        resourceUsage={name: str(value) for name, value in usage.items() if value is not None},
    )


def _signal_name(job: JobRecord) -> str:
    """Return the signal's name, from the gateway's message if it can: the number may mean another signal here."""
    if not job.signal:
        return ""
    named = re.search(r"\bSIG[A-Z0-9]+\b", job.failure.message if job.failure else "")
    if named:
        return named[0]
    return _SAME_EVERYWHERE.get(job.signal, str(job.signal))


@contextmanager
def standard_errors(otherwise: type[errors.DrmaaException] = errors.InternalException) -> Iterator[None]:
    """Turn the client's errors into DRMAA's. `otherwise` is for those that have no standard counterpart."""
    try:
        yield
    except TimeoutError as error:
        raise errors.ExitTimeoutException(str(error)) from None
    except (Unreachable, NoReply) as error:
        raise errors.DrmCommunicationException(str(error)) from error
    except JobError as error:
        raise _ERRORS.get(error.fault.cause, otherwise)(str(error)) from error
