"""A job's status, from its event log or, where that is lost, from its ads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import htcondor2
from htcondor2 import JobEventType as Event

from jobmanagers.condor.submit_description import LIMIT_SUBCODES
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import Outcome, Status, exceeded, killed_by
from jobmanagers.states import State

_EXECUTE_DURATION_EXCEEDED = 47  # a HoldReasonCode
_LIMITS = {subcode: limit for limit, subcode in LIMIT_SUBCODES.items()}
_STATE_AFTER = {
    Event.SUBMIT: State.QUEUED,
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
_STATE_OF_STATUS = {1: State.QUEUED, 2: State.RUNNING, 5: State.HELD, 6: State.RUNNING, 7: State.SUSPENDED}
_REMOVED = 3
AD_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "RemoveReason"),
)


def read_log(log: Path, job: JobDescription) -> dict[int, Status]:
    """The status of each copy that the log mentions. A hold for passing a limit already has its outcome."""
    copies: dict[int, Status] = {}
    started: dict[int, int] = {}
    for event in _events(log):
        last = copies.get(event.proc, Status(State.QUEUED, batch_id=str(event.cluster)))
        # This follows each event of the job's, and has the attributes that the submit description asked for.
        if event.type is Event.JOB_AD_INFORMATION and event.proc in copies and "RemoteHost" in event:
            copies[event.proc] = replace(last, host=event["RemoteHost"].rpartition("@")[2])
        state = _STATE_AFTER.get(event.type)
        if state is None or last.state is State.FINISHING:
            continue
        # A limit that was passed stays the job's outcome, whatever HTCondor does with the job next.
        now = replace(last, state=state, reason="")
        if state is State.RUNNING:
            started.setdefault(event.proc, event.timestamp)
        elif state is State.HELD:
            now = _held(now, event, job)
        elif event.type is Event.JOB_TERMINATED:
            now = replace(now, outcome=_terminated(event, started.get(event.proc)))
        elif event.type is Event.JOB_ABORTED:
            now = replace(now, outcome=last.outcome or _removed(event.get("Reason")))
        elif event.type is Event.JOB_EVICTED:
            now = replace(now, reason=f"it was evicted from {last.host}, and will start again")
        elif event.type is Event.SHADOW_EXCEPTION:
            now = replace(now, reason=f"it will start again after an error: {event.get('Message')}")
        copies[event.proc] = now
    return copies


def from_ads(ads: Iterable[Mapping[str, Any]], job: JobDescription, *, left_queue: bool) -> dict[int, Status]:
    """The status of each copy, but for those on their way out of the queue."""
    return {ad["ProcId"]: status for ad in ads if (status := _from_ad(ad, job, left_queue))}


def _from_ad(ad: Mapping[str, Any], job: JobDescription, left_queue: bool) -> Status | None:
    status = Status(State.FINISHING, batch_id=str(ad["ClusterId"]))
    if left_queue and ad["JobStatus"] == _REMOVED:
        return replace(status, outcome=_removed(ad.get("RemoveReason")))
    if left_queue:
        signal = ad.get("ExitSignal") if ad.get("ExitBySignal") else None
        return replace(status, outcome=_ended(ad.get("ExitCode"), signal)) if signal or "ExitCode" in ad else None
    if (state := _STATE_OF_STATUS.get(ad["JobStatus"])) is None:
        return None
    return _held(replace(status, state=state), ad, job) if state is State.HELD else replace(status, state=state)


def combine(copies: Sequence[Status]) -> Status:
    """The job as a whole: held if any copy is, ended once all are, and as badly as the worst."""
    for state in (State.HELD, State.RUNNING, State.SUSPENDED, State.QUEUED):
        for copy in copies:
            if copy.state is state:
                return replace(copy, outcome=None)
    outcomes = [copy.outcome for copy in copies if copy.outcome]
    worst = max(outcomes, key=_badness)
    return replace(copies[0], outcome=replace(worst, cpu_time=sum(each.cpu_time or 0 for each in outcomes)))


def _badness(outcome: Outcome) -> tuple[bool, bool, bool]:
    """One copy's passing a limit has the others removed, so the limit is the cause to name."""
    return bool(outcome.fault and outcome.fault.cause is Cause.LIMIT), bool(outcome.fault), bool(outcome.exit_code)


def _events(log: Path) -> Iterable[Any]:
    try:
        with htcondor2.JobEventLog(str(log)) as reader:
            yield from reader.events(0)
    except htcondor2.HTCondorException:
        # What a missing or damaged log does not say, the schedd is asked.
        return


def _held(status: Status, hold: Mapping[str, Any], job: JobDescription) -> Status:
    status = replace(status, reason=f"HTCondor holds it: {hold.get('HoldReason', 'no reason given')}")
    out_of_time = hold.get("HoldReasonCode") == _EXECUTE_DURATION_EXCEEDED
    limit = "max_wall_time" if out_of_time else _LIMITS.get(hold.get("HoldReasonSubCode", 0))
    return replace(status, outcome=Outcome(fault=exceeded(limit, job.resources))) if limit else status


def _terminated(event: Any, started: int | None) -> Outcome:
    outcome = _ended(event.get("ReturnValue"), event.get("TerminatedBySignal"))
    usage = re.findall(r"(\d+) (\d+):(\d+):(\d+)", event.get("TotalRemoteUsage", ""))
    return replace(
        outcome,
        wall_time=event.timestamp - started if started else None,
        cpu_time=sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in usage),
        memory=event.get("MemoryUsage"),
    )


def _ended(exit_code: int | None, signal: int | None) -> Outcome:
    return Outcome(signal=signal, fault=killed_by(signal)) if signal else Outcome(exit_code)


def _removed(reason: str | None) -> Outcome:
    return Outcome(fault=Fault(Cause.REMOVED, f"the job was removed from HTCondor's queue: {reason}"))
