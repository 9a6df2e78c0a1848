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
    state = _STATES.get(job.state, JobState.QUEUED_ACTIVE)
    if state in (JobState.QUEUED_ACTIVE, JobState.SYSTEM_ON_HOLD) and job.on_hold:
        return JobState.USER_ON_HOLD
    return JobState.UNDETERMINED if job.stale else state


def job_info(job: JobRecord) -> JobInfo:
    usage = {
        "submission_time": job.submitted_at,
        "start_time": job.started_at,
        "end_time": job.ended_at,
        "wallclock": job.wall_seconds,
        "cpu": job.cpu_seconds,
        "memory_mib": job.memory_mib,
    }
    return JobInfo(
        jobId=job.id,
        hasExited=job.exit_code is not None,
        hasSignal=bool(job.signal),
        terminatedSignal=_signal_name(job),
        hasCoreDump=False,
        wasAborted=job.exit_code is None and not job.signal,
        # Many programs look at nothing else, so a job with no code of its own must not read as 0.
        exitStatus=job.exit_code if job.exit_code is not None else 128 + job.signal if job.signal else 1,
        resourceUsage={name: str(value) for name, value in usage.items() if value is not None},
    )


def _signal_name(job: JobRecord) -> str:
    """Take the name from the gateway, which knows the job's system. The number may mean another signal here."""
    if not job.signal:
        return ""
    named = re.search(r"\bSIG[A-Z0-9]+\b", job.failure.message if job.failure else "")
    if named:
        return named[0]
    return _SAME_EVERYWHERE.get(job.signal, str(job.signal))


@contextmanager
def standard_errors(otherwise: type[errors.DrmaaException] = errors.InternalException) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise errors.ExitTimeoutException(str(error)) from None
    except (Unreachable, NoReply) as error:
        raise errors.DrmCommunicationException(str(error)) from error
    except JobError as error:
        raise _ERRORS.get(error.fault.cause, otherwise)(str(error)) from error
