"""The child process that talks to the schedd, as the account. The bindings block, so nothing else is done here."""

import os
import pwd
import time
from collections.abc import Iterable
from typing import Any, assert_never

import htcondor2

from infoprovider.runtime.worker import WorkerError, serve
from jobmanagers.condor.events import AD_ATTRIBUTES
from jobmanagers.condor.expressions import string
from jobmanagers.condor.schedd_requests import (
    Act,
    AnyRequest,
    Find,
    ListHistory,
    ListQueue,
    Reply,
    StopChoosing,
    Submit,
)
from jobmanagers.condor.submit_description import CHOOSY, JOB_ID, job_constraint


def handle(request: AnyRequest) -> Reply:
    try:
        return _carry_out(request, htcondor2.Schedd())
    except (htcondor2.HTCondorException, RuntimeError, OSError) as error:
        raise WorkerError(_words(error)) from error


def _carry_out(request: AnyRequest, schedd: htcondor2.Schedd) -> Reply:
    mine = f"Owner == {string(pwd.getpwuid(os.getuid()).pw_name)}"
    match request:
        case Find():
            return _find(request, schedd, mine)
        case Submit():
            return _submit_once(request, schedd, mine)
        case Act():
            result = schedd.act(htcondor2.JobAction[request.action], request.jobs, request.reason)
            return Reply(changed=result["TotalSuccess"])
        case ListQueue():
            return _reply(schedd.query(f"{mine} && {JOB_ID} isnt undefined", [JOB_ID, *AD_ATTRIBUTES]))
        case ListHistory():
            constraint = f"{mine} && {job_constraint(request.job_id)}"
            return _reply(schedd.history(constraint, list(AD_ATTRIBUTES), match=request.copies))
        case StopChoosing():
            overdue = f"{mine} && {CHOOSY} && QDate <= {time.time() - request.seconds:.0f}"
            if schedd.query(overdue, ["ProcId"], limit=1):
                schedd.edit(overdue, CHOOSY, "false")
                schedd.reschedule()
            return Reply()
        case _:
            assert_never(request)


def _submit_once(request: Submit, schedd: htcondor2.Schedd, mine: str) -> Reply:
    """The log is made before the first attempt. Once it exists, any earlier attempt may have got through."""
    try:
        with open(request.log, "x") as log:
            os.fsync(log)
    except FileExistsError:
        if (found := _find(request, schedd, mine)).submitted:
            return found
    refusal = ""
    # An error may be the connection's. It is a refusal only if the schedd answers both before and after it.
    for _ in range(2):
        try:
            return _submitted(schedd.submit(htcondor2.Submit(request.description)).clusterad())
        except (htcondor2.HTCondorException, RuntimeError, ValueError) as error:
            refusal = _words(error)
        if (found := _find(request, schedd, mine)).submitted:
            return found
    return Reply(refusal=refusal)


def _find(request: Find | Submit, schedd: htcondor2.Schedd, mine: str) -> Reply:
    # The queue first: a job that has left it has written to its log by then.
    queued = schedd.query(f"{mine} && {job_constraint(request.job_id)}", ["Requirements"], limit=1)
    if queued:
        return _submitted(queued[0])
    return Reply(submitted=os.path.exists(request.log) and os.path.getsize(request.log) > 0)


def _submitted(ad: Any) -> Reply:
    return Reply(submitted=True, requirements=str(ad.lookup("Requirements")))


def _reply(ads: Iterable[Any]) -> Reply:
    return Reply([{name: value for name, value in ad.items() if type(value) in (bool, int, str)} for ad in ads])


def _words(error: Exception) -> str:
    return " ".join(str(error).split())


if __name__ == "__main__":
    serve(handle, AnyRequest)
