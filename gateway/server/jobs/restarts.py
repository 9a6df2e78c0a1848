"""What a restart does to a job. Both front ends follow this one rule.

| The job                                    | GRAM's restart | REST's restart, which asks for a rerun |
|--------------------------------------------|----------------|----------------------------------------|
| has not ended                              | RESUME         | refused                                |
| was cancelled, or its files are gone       | RESUME         | refused                                |
| is done                                    | DELIVER        | refused                                |
| failed before it reached its job manager   | RUN            | RUN, unless it lacks an upload         |
| failed under its job manager               | DELIVER        | RUN                                    |
| exited, and then failed in stage-out       | DELIVER        | DELIVER                                |

If a description in ARC's languages allows a number of reruns, no more are made. As in ARC, such a job may also be run
again after an exit code other than 0.
"""

from enum import Enum, auto

from gateway.server.jobs.job import Job, wrong_state
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State


class Restart(Enum):
    RUN = auto()  # start again from stage-in
    DELIVER = auto()  # repeat only the stage-out and the callbacks
    RESUME = auto()  # stay in its state; a job that has ended repeats its last callback


def restart_step(job: Job, *, rerun: bool) -> Restart:
    """Return what a restart does. Raises `JobError` if a rerun is asked for and is not possible."""
    allowed = job.request.reruns
    exited_badly = job.state is State.DONE and bool(job.outcome.exit_code) and allowed is not None
    if rerun and not (job.state is State.FAILED or exited_badly):
        raise wrong_state(job, "be restarted")
    if rerun and allowed is not None and job.restarts >= allowed:
        raise JobError(Cause.WRONG_STATE, f"the job has used all the reruns that its description allows, {allowed}")
    if rerun and (job.released or job.awaited):
        raise JobError(Cause.WRONG_STATE, "the job's files are not here, so it cannot be restarted; submit it again")
    if job.released or job.state not in (State.DONE, State.FAILED):
        return Restart.RESUME
    if job.status.outcome is None or (rerun and (job.outcome.fault or exited_badly)):
        return Restart.RUN
    return Restart.DELIVER
