"""The child process that talks to the schedd, as the account. The bindings block, so nothing else is done here."""

import os
import pwd
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, assert_never

import htcondor2

from infoprovider.condor.failover import find_schedd
from infoprovider.errors import PoolError
from infoprovider.support.worker import WorkerError, serve
from jobmanagers.condor.expressions import string
from jobmanagers.condor.schedd.live_match import group_machines
from jobmanagers.condor.schedd.requests import (
    Act,
    Addressed,
    AnyRequest,
    BarTasks,
    BlockStarts,
    DropPreferences,
    Find,
    ListArrays,
    ListHistory,
    ListQueue,
    ListSite,
    MatchMachines,
    Reply,
    Submit,
    UseIdleClaims,
)
from jobmanagers.condor.schedd.site_queue import list_site
from jobmanagers.condor.submit.arrays import ARRAY_ID, CLUSTER_ATTRIBUTES, MAY_START, all_but
from jobmanagers.condor.submit.description import JOB_ID, RUN_ID, WAITS_FOR_PREFERRED
from jobmanagers.condor.tracking.events import AD_ATTRIBUTES

_COLLECTOR_SECONDS = 10
_WITH_CLUSTERS = htcondor2.QueryOpt.IncludeClusterAd
_IS_ARRAY = f"{ARRAY_ID} isnt undefined && (ProcId ?: -1) < 0"  # selects the cluster's own ad
_IS_THROTTLED_AND_RUNNING = "KeepClaimIdle > 0 && (JobMaterializePaused ?: 0) == 0"
_EDIT_CLUSTER = htcondor2.TransactionFlag(1 << 7)  # the schedd's SetAttribute_PostSubmitClusterChange
_WAITS = "JobStatus == 1"
_PAUSED_CLUSTER = "executable = /bin/true\nhold = true\nmax_materialize = 1\nMY.JobMaterializePaused = 1\nqueue"
# What the bindings raise when the schedd does not take a job.
_SUBMIT_ERRORS = (htcondor2.HTCondorException, RuntimeError, ValueError)
# The schedd names a limit when it refuses a cluster, and gives only a number when it refuses a job of one.
_LIMITS_BY_NUMBER = {"-2": "MAX_JOBS_SUBMITTED", "-3": "MAX_JOBS_PER_OWNER", "-4": "MAX_JOBS_PER_SUBMISSION"}
_LIMIT = re.compile(r"Schedd says (-[234])\b|(MAX_JOBS_SUBMITTED) exceeded")
_SIGN_OF_PASSING_TROUBLE = re.compile(
    r"address of credd|(connect|start command) to .*credd|Schedd says -(1|10)\b", re.I
)


def handle(addressed: Addressed) -> Reply:
    schedd, request = None, addressed.request
    try:
        schedd = find_schedd(_COLLECTOR_SECONDS, addressed.address_file)
        if isinstance(request, Submit) and "my.x509userproxy" in request.description.lower():
            with suppress(*_SUBMIT_ERRORS):
                _register_account(addressed.address_file)
        return _carry_out(request, schedd)
    except (htcondor2.HTCondorException, PoolError, RuntimeError, OSError) as error:
        if schedd is None:
            return Reply(no_schedd=_words(error))
        raise WorkerError(_words(error)) from error


def check_write_access(schedd: htcondor2.Schedd) -> None:
    """Raise HTCondorException unless this account may change the queue. To act on no job needs that right."""
    schedd.act(htcondor2.JobAction.Release, "false")


def _carry_out(request: AnyRequest, schedd: htcondor2.Schedd) -> Reply:
    if isinstance(request, ListSite):
        return list_site(schedd, request.seconds)
    own_jobs = f"Owner == {string(pwd.getpwuid(os.getuid()).pw_name)}"
    match request:
        case Find():
            return _find(request, schedd, own_jobs)
        case Submit():
            return _try_submitting(request, schedd, own_jobs)
        case Act():
            action = htcondor2.JobAction[request.action]
            # The bindings drop a reason that does not come with a code.
            result = schedd.act(action, f"{request.constraint} && {own_jobs}", (request.reason, 0))
            return Reply(changed=result["TotalSuccess"])
        case BlockStarts():
            return _block_starts(f"{request.constraint} && {own_jobs}", schedd)
        case BarTasks():
            return _bar_tasks(f"{request.constraint} && {_IS_ARRAY} && {own_jobs}", request.numbers, schedd)
        case ListQueue():
            return _reply(schedd.query(f"{request.constraint} && {own_jobs}", [JOB_ID, RUN_ID, *AD_ATTRIBUTES]))
        case ListArrays():
            return _reply(
                schedd.query(f"{_IS_ARRAY} && {own_jobs}", [ARRAY_ID, RUN_ID, *CLUSTER_ATTRIBUTES], opts=_WITH_CLUSTERS)
            )
        case ListHistory():
            return _reply(
                schedd.history(
                    f"{request.constraint} && {own_jobs}", [JOB_ID, RUN_ID, *AD_ATTRIBUTES], match=request.copies
                )
            )
        case DropPreferences():
            overdue = f"{own_jobs} && {WAITS_FOR_PREFERRED} && QDate <= {time.time() - request.seconds:.0f}"
            if schedd.query(overdue, ["ProcId"], limit=1):
                schedd.edit(overdue, WAITS_FOR_PREFERRED, "false")
                schedd.reschedule()
            return Reply()
        case UseIdleClaims():
            return _use_idle_claims(schedd, own_jobs)
        case MatchMachines():
            ads = schedd.query(f"{request.constraint} && {own_jobs}", limit=1)
            # A collector that does not answer is no trouble of the schedd's.
            with suppress(PoolError):
                return Reply(groups=group_machines(ads[0], request.clauses) if ads else [])
            return Reply()
        case _:
            assert_never(request)


def _try_submitting(request: Submit, schedd: htcondor2.Schedd, own_jobs: str) -> Reply:
    """Submit the job, and find out what an error means."""
    refusal = ""
    # An error may be the connection's. It is a refusal only if the schedd answers both before and after it.
    for _ in range(2):
        try:
            return _submit(request, schedd)
        except _SUBMIT_ERRORS as error:
            refusal = _words(error)
        if limit := _LIMIT.search(refusal):
            return _at_limit(limit[2] or _LIMITS_BY_NUMBER[limit[1]], request.copies)
        if (found := _find(request, schedd, own_jobs)).submitted:
            return found
        check_write_access(schedd)
    if _SIGN_OF_PASSING_TROUBLE.search(refusal):
        return Reply(delay=f"HTCondor cannot take it just now: {refusal}")
    return Reply(refusal=refusal)


def _submit(request: Submit, schedd: htcondor2.Schedd) -> Reply:
    description = htcondor2.Submit(request.description)
    # condor_submit does this by itself. It gives a pool's credd what the job will need, such as a Kerberos ticket.
    if url := description.issue_credentials():
        return Reply(refusal=f"the job needs a token that its owner must first grant, at {url}")
    if request.items:
        return _submitted(schedd.submit(description, itemdata=iter(request.items)).clusterad())
    return _submitted(schedd.submit(description).clusterad())


@cache
def _register_account(address_file: str) -> None:
    """Have the schedd make its record of this account, if it has none, by submitting a cluster that makes no job.

    HTCondor 25 cannot read a proxy until it has that record, which comes with an account's first submission. So the
    account's first job would lack x509userproxysubject and the VOMS attributes.
    """
    schedd, account = find_schedd(_COLLECTOR_SECONDS, address_file), pwd.getpwuid(os.getuid()).pw_name
    if not schedd.queryUserAds(f"splitUserName(User)[0] == {string(account)}", ["User"]):
        _add_and_remove_empty_cluster(schedd)


def _add_and_remove_empty_cluster(schedd: htcondor2.Schedd) -> None:
    empty = schedd.submit(htcondor2.Submit(_PAUSED_CLUSTER))
    schedd.act(htcondor2.JobAction.Remove, empty.cluster())


def _use_idle_claims(schedd: htcondor2.Schedd, own_jobs: str) -> Reply:
    """The schedd looks at its claims after any action that succeeds, and these two change no job.

    HTCondor 25.14 ignores a request to reschedule.
    """
    running_arrays = f"{_IS_ARRAY} && {_IS_THROTTLED_AND_RUNNING} && {own_jobs}"
    if not schedd.act(htcondor2.JobAction.Release, running_arrays)["TotalSuccess"]:
        try:
            _add_and_remove_empty_cluster(schedd)
        except _SUBMIT_ERRORS as error:
            schedd.reschedule()
            return Reply(refusal=_words(error))
    return Reply()


def _block_starts(copies: str, schedd: htcondor2.Schedd) -> Reply:
    # These two are for a copy that is evicted later. The policy alone is too slow: the schedd applies it once a minute.
    changed = schedd.edit(copies, "Requirements", "false")
    schedd.edit(copies, "PeriodicRemove", _WAITS)
    reason = "its owner is banned, or relies on a revoked certificate"
    schedd.act(htcondor2.JobAction.Remove, f"{copies} && {_WAITS}", (reason, 0))
    return Reply(changed=changed)


def _bar_tasks(cluster: str, numbers: list[int], schedd: htcondor2.Schedd) -> Reply:
    try:
        schedd.edit(cluster, MAY_START, all_but(numbers), _EDIT_CLUSTER)
    except htcondor2.HTCondorException:
        check_write_access(schedd)  # If the schedd answers, the cluster has gone.
    return Reply()


def _at_limit(setting: str, copies: int) -> Reply:
    limit = htcondor2.param.get(setting)
    could_never_fit = setting == "MAX_JOBS_PER_SUBMISSION" or (isinstance(limit, int) and 0 < limit < copies)
    if could_never_fit:
        return Reply(refusal=f"its {copies} copies are more than the schedd's {setting} allows")
    return Reply(delay=f"it waits for room in HTCondor's queue, which has reached the schedd's limit {setting}")


def _find(request: Find | Submit, schedd: htcondor2.Schedd, own_jobs: str) -> Reply:
    # The queue first: a job that has left it has written to its log by then.
    queued = schedd.query(
        f"{request.constraint} && {own_jobs}", ["Requirements", "ClusterId"], limit=1, opts=_WITH_CLUSTERS
    )
    if queued:
        return _submitted(queued[0])
    return Reply(submitted=os.path.exists(request.log) and os.path.getsize(request.log) > 0)


def _submitted(ad: Any) -> Reply:
    return Reply(submitted=True, requirements=str(ad.lookup("Requirements")), cluster=ad["ClusterId"])


def _reply(ads: Iterable[Any]) -> Reply:
    evaluated = ({name: ad.eval(name) for name in ad} for ad in ads)
    return Reply(
        [{name: value for name, value in ad.items() if type(value) in (bool, int, float, str)} for ad in evaluated]
    )


def _words(error: Exception) -> str:
    return " ".join(str(error).split())


def main() -> None:
    serve(handle, Addressed)


if __name__ == "__main__":
    main()
