"""A job in ARC's terms: its state, its GLUE2 activity, and its diagnostic files."""

from collections.abc import Callable

from gateway.server.jobs.job import Job
from gateway.server.rest.arc.wire import Record
from infoprovider.formats.glue2_xml import NAMESPACE
from infoprovider.formats.wording import timestamp
from jobmanagers.states import State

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


def activity(job: Job, staleness: str) -> Record:
    """Return the job's GLUE2 ComputingActivity. `staleness` says why its state may be out of date."""
    description, outcome, resources = job.request.description, job.outcome, job.request.description.resources
    details = {
        "IDFromEndpoint": f"urn:idfe:{job.id}",
        "LocalIDFromManager": job.status.batch_id or None,
        "Name": job.request.name,
        "State": [f"arcrest:{arc_state(job)}", f"gridgate:{job.state}"],
        "ExitCode": outcome.exit_code,
        "Error": failure(job),
        "Owner": job.owner,
        "LocalOwner": job.account,
        "RequestedTotalWallTime": resources.wall_time,
        "RequestedTotalCPUTime": resources.cpu_time,
        "RequestedSlots": resources.cores * description.count,
        "StdIn": job.request.relative_name(description.stdin),
        "StdOut": job.request.relative_name(description.stdout),
        "StdErr": job.request.relative_name(description.stderr),
        "ExecutionNode": job.status.host or None,
        "Queue": job.queue,
        "UsedTotalWallTime": _rounded(outcome.wall_time),
        "UsedTotalCPUTime": _rounded(outcome.cpu_time),
        "UsedMainMemory": outcome.memory,
        "SubmissionTime": timestamp(job.submitted_at),
        "StartTime": _time(job.started_at),
        "EndTime": _time(job.ended_at),
        "WorkingAreaEraseTime": _time(job.deadline if job.has_ended and job.request.has_session else None),
        "OtherMessages": [text for text in (staleness, job.status.reason) if text],
    }
    return {f"{{{NAMESPACE}}}ComputingActivity": {"ID": f"urn:caid:gridgate:{job.id}", **details}}


def _log(job: Job, why: str) -> str:
    """Return the `errors` file: the times of the job's steps, and its state."""
    steps = (job.submitted_at, "accepted"), (job.started_at, "started"), (job.ended_at, "ended")
    return "".join(f"{timestamp(time)} {step}\n" for time, step in steps if time) + f"{arc_state(job)}: {why}\n"


def _diag(job: Job, _why: str) -> str:
    """Return the `diag` file: where the job ran, how it ended, and what it used."""
    outcome = job.outcome
    facts = {
        "nodename": job.status.host or None,
        "exitcode": outcome.exit_code,
        "signal": outcome.signal,
        "WallTime": f"{outcome.wall_time:.2f}s" if outcome.wall_time else outcome.wall_time,
        "CPUTime": f"{outcome.cpu_time:.2f}s" if outcome.cpu_time else outcome.cpu_time,
        "MaxResidentMemory": f"{outcome.memory * 1024}kB" if outcome.memory else outcome.memory,
    }
    return "".join(f"{name}={fact}\n" for name, fact in facts.items() if fact is not None)


# The diagnostic files, by name. Each function takes the job and the explanation of its state.
DIAGNOSTIC_FILES: dict[str, Callable[[Job, str], str]] = {
    "errors": _log,
    "description": lambda job, _: job.source[0],
    "diag": _diag,
    "failed": lambda job, _: failure(job) or "",
    "status": lambda job, _: f"{arc_state(job)}\n",
}


def _rounded(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)
