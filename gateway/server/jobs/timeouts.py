"""How long a job may stay as it is. `Deadlines` acts when that time has passed."""

from gateway.config import Config
from gateway.model.request import DEFAULT_EXPIRATION
from gateway.server.jobs.job import FrontEnd, Job
from gateway.server.jobs.uploads import UPLOAD_SECONDS
from jobmanagers.faults import Cause
from jobmanagers.manager import Holder
from jobmanagers.states import State

_SLOW_START_SECONDS = 5  # after this, a client that waits to hear of its job is told that it is pending


def timeout(job: Job, config: Config) -> float | None:
    """In seconds; None is for ever."""
    match job.state:
        case State.ACCEPTED:
            return job.request.two_phase or UPLOAD_SECONDS
        case State.SUBMITTING:
            return _SLOW_START_SECONDS
        case State.HELD if not (job.on_hold or job.status.held_by in (Holder.OWNER, Holder.ADMIN)):
            return config.all_backends()[job.manager].held_seconds
        case State.FINISHING if job.paused:
            return job.request.expiration
    return _after_its_end(job, config) if job.has_ended else None


def _after_its_end(job: Job, config: Config) -> float:
    """Its files go first, and then its record."""
    request, cause = job.request, job.fault and job.fault.cause
    if job.unwanted:
        return 0
    if job.released or job.front_end is FrontEnd.REST:  # its owner comes for the files, and then cleans the job
        return config.gateway.retention_seconds
    if cause is Cause.NEVER_STARTED:
        return 0
    if job.undelivered and request.expiration == DEFAULT_EXPIRATION:
        return max(request.expiration, config.gateway.retention_seconds)
    may_be_restarted = job.undelivered or cause is Cause.TRANSFER or (request.two_phase and job.callbacks)
    return request.expiration if may_be_restarted else request.two_phase
