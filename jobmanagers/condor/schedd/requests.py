"""What the condor job manager asks of the child process that talks to the schedd.

A `constraint` selects the entries of one run of each job. Cluster numbers cannot do that: a schedd that loses its queue
gives them out again.
"""

from typing import Any

import msgspec

from jobmanagers.states import State

WORKER = "jobmanagers.condor.schedd.worker"


class ScheddRequest(msgspec.Struct, frozen=True, tag=True):
    pass


class Find(ScheddRequest, frozen=True):
    """Find out whether an earlier attempt to submit the job got through."""

    constraint: str
    log: str


class Submit(ScheddRequest, frozen=True):
    """Submit one cluster. The schedd takes all of it or none, so `constraint` and `log` are those of its first job."""

    constraint: str
    description: str
    copies: int
    log: str
    items: list[dict[str, str]] = []  # the description's variables for each job, if there are several jobs


class Act(ScheddRequest, frozen=True):
    action: str  # a member of htcondor2.JobAction
    constraint: str
    reason: str


class BlockStarts(ScheddRequest, frozen=True):
    """Remove the copies that wait, and keep the others from starting again."""

    constraint: str


class BarTasks(ScheddRequest, frozen=True):
    """Keep these tasks of an array from starting, even if they enter the queue later."""

    constraint: str
    numbers: list[int]


class ListQueue(ScheddRequest, frozen=True):
    constraint: str


class ListArrays(ScheddRequest, frozen=True):
    """List the clusters of the account's arrays. Such a cluster may have no job in the queue for a moment."""


class ListSite(ScheddRequest, frozen=True):
    """List the jobs and arrays of all accounts, and say which have waited this long for their preferred machines."""

    seconds: float


class ListHistory(ScheddRequest, frozen=True):
    constraint: str
    copies: int


class DropPreferences(ScheddRequest, frozen=True):
    """Let the jobs that have waited this long take scarce machines."""

    seconds: float


class UseIdleClaims(ScheddRequest, frozen=True):
    """Have the schedd start waiting jobs on the machines that it still has claimed, and give up overdue claims."""


class MatchMachines(ScheddRequest, frozen=True):
    """Judge these clauses of a waiting job on every machine of the pool."""

    constraint: str
    clauses: list[str]


class MachineGroup(msgspec.Struct, frozen=True):
    """Machines that `MatchMachines` finds alike."""

    failed: tuple[int, ...]  # positions in its clauses
    has_room: bool
    machines: int


class Reply(msgspec.Struct, frozen=True):
    ads: list[dict[str, Any]] = []
    listed: list[tuple[tuple[str, str, str], State | None, bool]] = []  # a key of `Listing`, and whether it is overdue
    changed: int = 0
    submitted: bool = False
    requirements: str = ""
    cluster: int = 0
    refusal: str = ""  # why the schedd will never take the job
    delay: str = ""  # why it will not take the job just now
    groups: list[MachineGroup] = []
    no_schedd: str = ""  # why the schedd could not be found, so that nothing was sent to it


AnyRequest = (
    Find
    | Submit
    | Act
    | BlockStarts
    | BarTasks
    | ListQueue
    | ListArrays
    | ListSite
    | ListHistory
    | DropPreferences
    | UseIdleClaims
    | MatchMachines
)


class Addressed(msgspec.Struct, frozen=True):
    """A request, and the schedd that it is for."""

    address_file: str
    request: AnyRequest
