"""How long a job may stay as it is. `Deadlines` acts when that time has passed."""

from gateway.config import Config
from gateway.model.request import DEFAULT_EXPIRATION
from gateway.server.jobs.job import FrontEnd, Job
from gateway.server.jobs.uploads import UPLOAD_SECONDS
from jobmanagers.faults import Cause
from jobmanagers.manager import Holder
from jobmanagers.states import State

_SLOW_START_SECONDS = 5  # after this, a waiting client is told that its job is pending


def timeout(job: Job, config: Config) -> float | None:
    """Return the seconds that the job may stay in its present state, or None for no limit."""
    match job.state:
        case State.ACCEPTED if job.awaited or not job.waits_for:
            return job.request.two_phase or UPLOAD_SECONDS
        case State.SUBMITTING:
            return _SLOW_START_SECONDS
        case State.HELD if not (job.on_hold or job.status.held_by in (Holder.OWNER, Holder.ADMIN)):
            return config.all_backends()[job.backend].held_seconds
        case State.FINISHING if job.paused:
            return job.request.expiration
    return _timeout_after_end(job, config) if job.has_ended else None


def _timeout_after_end(job: Job, config: Config) -> float | None:
    """Return the seconds until an ended job's files are deleted or, if they are gone, its record."""
    request, cause = job.request, job.fault.cause if job.fault else None
    if job.unwanted:
        return 0
    if job.array_id:  # A task's files and record go with its array's.
        return None
    if job.released or job.front_end is FrontEnd.REST:  # its owner comes for the files, and then cleans the job
        return config.gateway.retention_seconds
    if cause is Cause.NEVER_STARTED:
        return 0
    if job.undelivered and request.expiration == DEFAULT_EXPIRATION:
        return max(request.expiration, config.gateway.retention_seconds)
    may_be_restarted = job.undelivered or cause is Cause.TRANSFER or (request.two_phase and job.callbacks)
    return request.expiration if may_be_restarted else request.two_phase
