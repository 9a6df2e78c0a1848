"""Lists the jobs of all accounts in one query, for the server."""

import time
from collections import defaultdict
from typing import Any

import htcondor2

from jobmanagers.condor.schedd.requests import Reply
from jobmanagers.condor.submit.arrays import ARRAY_ID, CLUSTER_ATTRIBUTES, is_idle
from jobmanagers.condor.submit.description import JOB_ID, RUN_ID, WAITS_FOR_PREFERRED
from jobmanagers.condor.tracking.events import STATE_OF_STATUS
from jobmanagers.listing import state_of_copies
from jobmanagers.states import State


def list_site(schedd: htcondor2.Schedd, seconds: float) -> Reply:
    """A job is overdue if it has waited for `seconds` for the machines that it prefers."""
    states: defaultdict[tuple[str, str, str], list[State | None]] = defaultdict(list)
    for ad in schedd.query(f"{JOB_ID} isnt undefined", ["Owner", JOB_ID, RUN_ID, "JobStatus"]):
        states[_key(ad, JOB_ID)].append(STATE_OF_STATUS.get(ad["JobStatus"]))
    is_array, attributes = (
        f"{ARRAY_ID} isnt undefined && (ProcId ?: -1) < 0",
        ["Owner", ARRAY_ID, RUN_ID, *CLUSTER_ATTRIBUTES],
    )
    for ad in schedd.query(is_array, attributes, opts=htcondor2.QueryOpt.IncludeClusterAd):
        states[_key(ad, ARRAY_ID)].append(State.FINISHING if is_idle(ad) else State.QUEUED)
    has_waited = f"{WAITS_FOR_PREFERRED} && JobStatus == 1 && QDate <= {time.time() - seconds:.0f}"
    ads = schedd.query(has_waited, ["Owner", JOB_ID, ARRAY_ID, RUN_ID])
    overdue = {_key(ad, ARRAY_ID if ARRAY_ID in ad else JOB_ID) for ad in ads}
    return Reply(
        listed=[
            (job, State.FINISHING if job in overdue else state_of_copies(each), job in overdue)
            for job, each in states.items()
        ]
    )


def _key(ad: Any, attribute: str) -> tuple[str, str, str]:
    # Any user of the schedd can give these attributes any value.
    return str(ad.get("Owner")), str(ad.get(attribute)), str(ad.get(RUN_ID, ""))
