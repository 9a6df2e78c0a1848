"""A job in ARC's terms: its state, and its GLUE2 activity."""

import time

from gateway.model.request import OUTPUT_LIST
from gateway.server.jobs.job import Job
from gateway.server.jobs.restarts import Restart, restart_step
from gateway.server.rest.arc.wire import Record
from infoprovider.formats.glue2_xml import NAMESPACE
from infoprovider.formats.wording import timestamp
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

ACTIVITY = f"{{{NAMESPACE}}}ComputingActivity"
_STATES = {
    State.ACCEPTED: "PREPARING",  # after a restart, HTCondor repeats an upload only in this or an earlier state
    State.PREPARING: "PREPARING",
    State.READY: "PREPARED",
    State.SUBMITTING: "SUBMITTING",
    State.QUEUED: "QUEUING",
    State.RUNNING: "RUNNING",
    State.HELD: "HELD",
    State.SUSPENDED: "HELD",
    State.FINISHING: "FINISHING",
    State.DONE: "FINISHED",
    State.FAILED: "FAILED",
    State.CANCELLED: "KILLED",
}


def arc_state(job: Job) -> str:
    if job.state is State.DONE and job.outcome.exit_code:
        return "FAILED"
    if job.end_state is State.CANCELLED and not job.has_ended:
        return "KILLING"
    if job.state is State.READY and job.on_hold:
        return "HELD"
    return _STATES[job.state]


def failure(job: Job) -> str | None:
    """Return why the job failed, or None. For ARC, an exit code other than 0 is a failure."""
    if job.fault:
        return job.fault.message
    return f"the job ended with exit code {job.outcome.exit_code}" if job.outcome.exit_code else None


def slots(job: Job) -> int:
    return job.request.description.resources.cores * job.request.description.count


def activity(job: Job, staleness: str = "", proxy_expires: float | None = None) -> Record:
    """Return the job's GLUE2 ComputingActivity. `staleness` says why its state may be out of date."""
    request, outcome = job.request, job.outcome
    description, resources = request.description, request.description.resources
    wall_time = outcome.wall_time
    if job.state is State.RUNNING and job.started_at:
        wall_time = time.time() - job.started_at
    return {
        "ID": f"urn:caid:gridgate:{job.id}",
        "Type": "single",
        "IDFromEndpoint": f"urn:idfe:{job.id}",
        "LocalIDFromManager": job.status.batch_id or None,
        "Name": request.name,
        "State": [f"arcrest:{arc_state(job)}", f"gridgate:{job.state}"],
        "RestartState": _restart_state(job),
        "ExitCode": outcome.exit_code,
        "Error": _errors(job),
        "Owner": job.owner,
        "LocalOwner": job.account,
        # In GLUE a total wall time is that of all slots together.
        "RequestedTotalWallTime": resources.wall_time and resources.wall_time * slots(job),
        "RequestedTotalCPUTime": resources.cpu_time,
        "RequestedSlots": slots(job),
        "RequestedApplicationEnvironment": description.runtimes or None,
        "StdIn": request.relative_name(description.stdin),
        "StdOut": request.relative_name(description.stdout),
        "StdErr": request.relative_name(description.stderr),
        "LogDir": request.log_folder and request.relative_name(request.log_folder),
        "ExecutionNode": job.status.host or None,
        "Queue": job.queue,
        "UsedTotalWallTime": None if wall_time is None else round(wall_time) * slots(job),
        "UsedTotalCPUTime": _rounded(outcome.cpu_time),
        "UsedMainMemory": outcome.memory,
        "SubmissionTime": timestamp(job.submitted_at),
        "StartTime": _time(job.started_at),
        "EndTime": _time(job.ended_at),
        "WorkingAreaEraseTime": _time(job.expires_at if request.has_session else None),
        "ProxyExpirationTime": _time(proxy_expires),
        "SubmissionHost": job.address or None,
        "OtherMessages": [text for text in (staleness, job.status.reason, *request.notes) if text],
    }


def _restart_state(job: Job) -> list[str] | None:
    """Return the step at which the job failed, or None if a restart would be refused. aCT retries only staging."""
    try:
        step = restart_step(job, rerun=True)
    except JobError:
        return None
    if step is Restart.DELIVER:
        return ["arcrest:FINISHING", "nordugrid:FINISHING"]
    if job.status.outcome is None:
        return ["arcrest:PREPARING", "nordugrid:PREPARING"]
    return ["arcrest:OTHER", "nordugrid:INLRMS"]


def _errors(job: Job) -> str | list[str] | None:
    """Return why the job failed. aCT looks for ARC's own words, to decide whether to run its work elsewhere."""
    if job.fault and job.fault.attribute == OUTPUT_LIST:
        return ["Error reading user generated output file list", job.fault.message]
    if job.fault and job.fault.cause is Cause.LOST:
        return f"Job was lost: {job.fault.message}"
    return failure(job)


def _rounded(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)
