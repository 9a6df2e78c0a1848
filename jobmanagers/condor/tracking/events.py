"""What HTCondor's events and job ads say of a job's status."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from htcondor2 import JobEventType as Event

from jobmanagers.batch.progress import QueueEntry
from jobmanagers.condor.options.parsing import parse_options
from jobmanagers.condor.tracking.holds import held
from jobmanagers.condor.tracking.usage import USAGE_ATTRIBUTES, usage_in_ad
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import Holder, Outcome, Status, killed_by
from jobmanagers.states import State

STARTS = (Event.EXECUTE, Event.NODE_EXECUTE)
_STATE_AFTER = {
    Event.EXECUTE: State.RUNNING,
    Event.NODE_EXECUTE: State.RUNNING,
    Event.JOB_UNSUSPENDED: State.RUNNING,
    Event.JOB_SUSPENDED: State.SUSPENDED,
    Event.JOB_EVICTED: State.QUEUED,
    Event.JOB_RECONNECT_FAILED: State.QUEUED,
    Event.SHADOW_EXCEPTION: State.QUEUED,
    Event.JOB_RELEASED: State.QUEUED,
    Event.JOB_HELD: State.HELD,
    Event.JOB_TERMINATED: State.FINISHING,
    Event.JOB_ABORTED: State.FINISHING,
}
STATE_OF_STATUS = {1: State.QUEUED, 2: State.RUNNING, 5: State.HELD, 6: State.RUNNING, 7: State.SUSPENDED}
_REMOVED = 3
AD_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "RemoveReason", "ResidentSetSize", *USAGE_ATTRIBUTES),
)


def copy_number(proc: int, job: JobDescription) -> int:
    """Return which copy of the job a ProcId stands for. A job with one copy may share its cluster with other jobs."""
    return proc if job.count > 1 else 0


def _batch_id(cluster: int, proc: int, job: JobDescription) -> str:
    """Return the id that selects this job, and no other, in HTCondor's commands."""
    return str(cluster) if job.count > 1 else f"{cluster}.{proc}"


def first_status(cluster: int, proc: int, job: JobDescription) -> Status:
    """Return a copy's status before any event. No event says that a job was submitted on hold."""
    batch_id = _batch_id(cluster, proc, job)
    if parse_options(job).hold:
        return Status(State.HELD, "HTCondor holds it: it was submitted on hold", batch_id, held_by=Holder.OWNER)
    return Status(State.QUEUED, batch_id=batch_id)


def status_after(event: Any, last: Status, job: JobDescription) -> Status | None:
    """Return a copy's status after an event, or None if the event says nothing about that."""
    if event.type is Event.SUBMIT:
        return last
    # An ad event follows each of the others, with the attributes that the submit description asked for.
    if event.type is Event.JOB_AD_INFORMATION and "RemoteHost" in event:
        return replace(last, host=event["RemoteHost"].rpartition("@")[2])
    if event.type not in _STATE_AFTER or last.state is State.FINISHING:
        return None
    now = replace(last, state=_STATE_AFTER[event.type], reason="", held_by=None)
    match event.type:
        case Event.JOB_HELD:
            return held(now, event, job)
        # A limit that was passed stays the job's outcome, whatever HTCondor does with the job next.
        case Event.JOB_TERMINATED:
            return replace(now, outcome=last.outcome or _exit_of(event))
        case Event.JOB_ABORTED:
            return replace(now, outcome=last.outcome or _removed(event.get("Reason")))
        case Event.JOB_EVICTED if event.get("TerminatedAndRequeued"):
            return replace(now, reason=f"it ended on {last.host}, and its own policy has it start again")
        case Event.JOB_EVICTED:
            because = f" ({event['Reason']})" if event.get("Reason") else ""
            return replace(
                now, reason=f"it was evicted from {last.host or 'its machine'}{because}, and will start again"
            )
        case Event.SHADOW_EXCEPTION:
            return replace(now, reason=f"it will start again after an error: {event.get('Message')}")
    return now


def node_end(event: Any) -> Status | None:
    """Return how a node of a parallel job ended. The job's own last event covers only the first node."""
    if event.type is not Event.NODE_TERMINATED:
        return None
    return Status(State.FINISHING, outcome=_exit_of(event))


def exit_before_transfer(event: Any) -> Outcome | None:
    """Return the exit that an ad event shows. A job that is held for a missing output has no other event for it."""
    return _exit_in(event) if event.type is Event.JOB_AD_INFORMATION else None


def with_exit(status: Status, exited: Outcome | None) -> Status:
    """Add the job's own exit to a hold for a missing output. If the job was killed, that is the better reason."""
    fault = status.outcome.fault if status.outcome else None
    if exited is None or fault is None or fault.attribute != "file_stage_out":
        return status
    return replace(status, outcome=replace(exited, fault=exited.fault or fault))


def queue_entry(ad: Mapping[str, Any], job: JobDescription, *, left_queue: bool) -> QueueEntry:
    """Read a job ad from the queue or, with `left_queue`, from the history."""
    return QueueEntry(copy_number(ad["ProcId"], job), _status_in_ad(ad, job, left_queue=left_queue), usage_in_ad(ad))


def _status_in_ad(ad: Mapping[str, Any], job: JobDescription, *, left_queue: bool) -> Status | None:
    status = Status(State.FINISHING, batch_id=_batch_id(ad["ClusterId"], ad["ProcId"], job))
    if left_queue and ad["JobStatus"] == _REMOVED:
        return replace(status, outcome=_removed(ad.get("RemoveReason")))
    if left_queue:
        return replace(status, outcome=exited) if (exited := _exit_in(ad)) else None
    if (state := STATE_OF_STATUS.get(ad["JobStatus"])) is None:
        return None
    status = replace(status, state=state)
    return held(status, ad, job) if state is State.HELD else status


def _exit_of(event: Any) -> Outcome:
    return _ended(event.get("ReturnValue"), None if event["TerminatedNormally"] else event["TerminatedBySignal"])


def _exit_in(ad: Mapping[str, Any]) -> Outcome | None:
    signal = ad.get("ExitSignal") if ad.get("ExitBySignal") else None
    return _ended(ad.get("ExitCode"), signal) if signal or "ExitCode" in ad else None


def _ended(exit_code: int | None, signal: int | None) -> Outcome:
    return Outcome(signal=signal, fault=killed_by(signal, on_head_node=False)) if signal else Outcome(exit_code)


def _removed(reason: str | None) -> Outcome:
    return Outcome(fault=Fault(Cause.REMOVED, f"the job was removed from HTCondor's queue: {reason}"))
