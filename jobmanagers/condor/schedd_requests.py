"""What the condor job manager asks of the child process that talks to the schedd."""

from typing import Any

import msgspec


class Request(msgspec.Struct, frozen=True, tag=True):
    pass


class Find(Request, frozen=True):
    """Whether an earlier attempt to submit the job got through."""

    job_id: str
    log: str


class Submit(Request, frozen=True):
    """Submits the job, unless an earlier attempt did."""

    job_id: str
    description: str
    log: str


class Act(Request, frozen=True):
    action: str  # a member of htcondor2.JobAction
    jobs: str | list[str]  # a constraint, or ids
    reason: str


class ListQueue(Request, frozen=True):
    """The account's jobs that came through a gateway."""


class ListHistory(Request, frozen=True):
    job_id: str
    copies: int


class StopChoosing(Request, frozen=True):
    """Lets the jobs that have waited this long take scarce machines."""

    seconds: float


class Reply(msgspec.Struct, frozen=True):
    ads: list[dict[str, Any]] = []
    changed: int = 0
    submitted: bool = False
    requirements: str = ""
    refusal: str = ""  # the schedd answers, and will not have the job


AnyRequest = Find | Submit | Act | ListQueue | ListHistory | StopChoosing
