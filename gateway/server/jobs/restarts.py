"""What a restart does to a job. Both front ends follow this one rule.

| The job                                    | GRAM's restart | REST's restart, which asks for a rerun |
|--------------------------------------------|----------------|----------------------------------------|
| has not ended                              | RESUME         | refused                                |
| was cancelled, or its files are gone       | RESUME         | refused                                |
| is done, with exit code 0                  | DELIVER        | refused                                |
| is done, with another exit code            | DELIVER        | RUN                                    |
| failed before it reached its job manager   | RUN            | RUN, unless it lacks an upload         |
| failed under its job manager               | DELIVER        | RUN                                    |
| exited, and then failed in stage-out       | DELIVER        | DELIVER                                |

If a description in ARC's languages allows a number of reruns, no more are made. Without that number, a job that came
through ARC's interface is not run again after it has exited, because its inputs are gone.
"""

import secrets
from enum import Enum, auto

from gateway.server.jobs.job import Job, wrong_state
from infoprovider.support.values import replace
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

# Someone has chosen to end a job that has one of these, or it lacks what it needs to start.
_NOT_RETRIED = (Cause.CANCELLED, Cause.REMOVED, Cause.NOT_AUTHORISED, Cause.NEVER_STARTED)

NO_FILES = "the job's files are not here, so it cannot be restarted; submit it again"


class Restart(Enum):
    RUN = auto()  # start again from stage-in
    DELIVER = auto()  # repeat only the stage-out and the callbacks
    RESUME = auto()  # stay in its state; a job that has ended repeats its last callback


def restart_step(job: Job, *, rerun: bool) -> Restart:
    """Return what a restart does. Raises `JobError` if a rerun is asked for and is not possible."""
    allowed = job.request.reruns
    has_inputs = allowed is not None or not job.request.staging.keeps_only_results
    exited_badly = job.state is State.DONE and bool(job.outcome.exit_code) and has_inputs
    if rerun and not (job.state is State.FAILED or exited_badly):
        raise wrong_state(job, "be restarted")
    if rerun and allowed is not None and job.restarts >= allowed:
        raise JobError(Cause.WRONG_STATE, f"the job has used all the reruns that its description allows, {allowed}")
    if rerun and (job.released or job.awaited):
        raise JobError(Cause.WRONG_STATE, NO_FILES)
    if job.released or job.state not in (State.DONE, State.FAILED):
        return Restart.RESUME
    if job.status.outcome is None or (rerun and (job.outcome.fault or exited_badly)):
        return Restart.RUN
    return Restart.DELIVER


def is_retried(job: Job) -> bool:
    """Tell whether a job that has just ended is run again, because it failed and its request asks for retries."""
    if job.retried >= job.request.retries or job.has_succeeded or job.tasks or job.unwanted:
        return False
    return job.fault is None or job.fault.cause not in _NOT_RETRIED


def with_new_run(job: Job) -> Job:
    """Give the job a new run id, so that the batch system's records of earlier runs are not taken for its own."""
    description = replace(job.request.description, run_id=secrets.token_hex(8))
    return replace(job, request=replace(job.request, description=description))


def afresh(job: Job) -> Job:
    """Return the job as it is before a run."""
    job = with_new_run(job)
    return replace(job, fault=None, status=Job.status, started_at=None)
