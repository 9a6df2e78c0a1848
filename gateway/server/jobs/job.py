"""All that the gateway knows of one job. This is what the store keeps.

`jobmanagers.states` has the states. Beside its state, a job has these flags:

| Flag        | Means                                     | Set by                           | Cleared by              |
|-------------|-------------------------------------------|----------------------------------|-------------------------|
| on_hold     | its owner keeps it from starting          | a hold                           | a release, or its end   |
| paused      | no stage-out and no callbacks for now     | GRAM's stop signal, or a restart | a commit, or a timeout  |
| recalled    | its agent is asked to give it back        | an outage of its schedd          | the choice of a schedd  |
| announced   | no callback is owed for its end           | the last callback                | its end, with callbacks |
| undelivered | some results did not reach their place    | a failed stage-out               | a restart               |
| released    | its files are deleted; its record is left | its first deadline after its end | nothing                 |
| unwanted    | it is hidden, and goes once it has ended  | its owner's `clean` request      | nothing                 |
"""

import time
from dataclasses import dataclass
from enum import StrEnum, auto

from gateway.model.request import Ending, JobRequest
from gateway.security.principal import Principal, TokenClaims
from gateway.security.trust import CertificateId
from gateway.server.jobs import task_codes
from infoprovider.support.values import replace
from jobmanagers.arrays import array_id_of
from jobmanagers.backends import BACKENDS, backend_of
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import BATCH, ENDED, TRANSITIONS, WITH_MANAGER, State

MAX_CREDENTIALS = 20  # that a job keeps: the first ten and the last ten


class FrontEnd(StrEnum):
    GRAM = auto()
    REST = auto()


@dataclass(frozen=True)
class Callback:
    """The URL at which a GRAM client wants to learn of a job's states."""

    url: str
    mask: int  # the states, as GRAM's bits


@dataclass(frozen=True)
class CredentialUse:
    """A credential that acted on a job, the address that it came from, and the first thing that it asked for."""

    action: str
    used_at: float
    address: str
    certificates: tuple[CertificateId, ...]
    fqans: tuple[str, ...]
    token: TokenClaims | None

    @classmethod
    def of(cls, principal: Principal, address: str, action: str) -> "CredentialUse":
        return cls(action, time.time(), address, principal.certificates, principal.fqans, principal.token)

    def is_like(self, other: "CredentialUse") -> bool:
        """Return whether the same credential came from the same address."""
        is_same = (self.address, self.certificates, self.token) == (other.address, other.certificates, other.token)
        return is_same and set(self.fqans) == set(other.fqans)


@dataclass(frozen=True)
class Job:
    """One job's record. It never changes: `Lifecycle` saves a new record in its place."""

    id: str
    owner: str
    account: str
    queue: str
    manager: str  # such as `fork` or `condor.second`. The schedd is chosen when the job becomes SUBMITTING
    request: JobRequest
    source: tuple[str, ...]  # the request as it was sent, then any amendments
    submitted_at: float
    terms: str = ""  # a digest of the tasks and earlier jobs that were named beside the source
    front_end: FrontEnd = FrontEnd.GRAM
    proxy: str | None = None  # in PEM, or a delegated token; until the job's files are released
    delegation: str | None = None  # the id under which its owner renews that proxy over HTTPS
    vo: str | None = None
    certificates: tuple[CertificateId, ...] = ()  # that its owner showed; if one is revoked, the job may not start
    fqans: tuple[str, ...] = ()  # its owner's verified VOMS attributes, the primary one first
    token: TokenClaims | None = None  # of the token that it was submitted with
    address: str = ""  # the IP address that it was submitted from
    credentials: tuple[CredentialUse, ...] = ()  # all that acted on it; empty while only that of its submission has
    rerun_by: CredentialUse | None = None  # what started its present run, if that is not its first

    state: State = State.ACCEPTED
    status: Status = Status(State.SUBMITTING)  # the job manager's last report
    fault: Fault | None = None  # why it failed, or why the gateway is ending it
    started_at: float | None = None
    ended_at: float | None = None
    deadline: float | None = None  # when its present state times out
    restarts: int = 0
    retried: int = 0  # how many of its retries are used up
    waits_for: tuple[str, ...] = ()  # the jobs that must still succeed before it goes on
    tasks: bytes = b""  # of an array: how far each task has got, as `task_codes` describes
    goes_whole: bool = False  # of an array: its job manager has it as one job, or will have

    uploaded: tuple[str, ...] = ()
    on_hold: bool = False
    paused: bool = False
    recalled: bool = False
    callbacks: tuple[Callback, ...] = ()
    announced: bool = True
    undelivered: bool = False
    released: bool = False
    unwanted: bool = False

    @property
    def backend(self) -> str:
        return backend_of(self.manager)

    @property
    def runs_on_head_node(self) -> bool:
        return BACKENDS[self.backend].runs_on_head_node

    @property
    def principal(self) -> Principal:
        """What its owner proved when they submitted it."""
        return Principal(self.owner, self.certificates, self.fqans, self.token)

    @property
    def schedd(self) -> str | None:
        """The name of its schedd, unless that is the default one."""
        return self.manager.partition(".")[2] or None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def has_succeeded(self) -> bool:
        return self.state is State.DONE and not self.outcome.exit_code

    @property
    def array_id(self) -> str | None:
        """The id of the array that this job is a task of."""
        return array_id_of(self.id) if self.request.description.task else None

    @property
    def waiting_tasks(self) -> int:
        """How many of an array's tasks wait with no record yet. The others count as jobs of their own."""
        return task_codes.count(self.tasks, task_codes.UNRECORDED)

    @property
    def is_with_manager(self) -> bool:
        """Whether a job manager has the job. An array whose tasks go one by one stays with the server."""
        return self.state in WITH_MANAGER and (self.goes_whole or not self.tasks)

    @property
    def is_in_scheduler(self) -> bool:
        return self.state in BATCH and self.is_with_manager and not self.runs_on_head_node

    @property
    def can_rest(self) -> bool:
        """Whether no agent need know of it until its scheduler has news of it."""
        return self.is_in_scheduler and not (self.fault or self.request.staging.terminals)

    @property
    def needs_agent(self) -> bool:
        return self.is_with_manager or self.state in (State.PREPARING, State.FINISHING)

    @property
    def is_live(self) -> bool:
        """Whether the server still has work to do for the job, and so keeps it in memory."""
        return not (self.has_ended and self.announced)

    @property
    def expires_at(self) -> float | None:
        """When the files of a job that has ended are deleted. A task's go with its array's."""
        return self.deadline if self.has_ended and not self.released else None

    @property
    def awaited(self) -> set[str]:
        """The files that the job's owner has not yet uploaded."""
        return set(self.request.staging.uploads) - set(self.uploaded)

    @property
    def outcome(self) -> Outcome:
        return self.status.outcome or Outcome()

    @property
    def end_state(self) -> State:
        """The state that it ends in, if nothing more goes wrong."""
        if self.fault is None:
            return State.DONE
        return State.CANCELLED if self.fault.cause is Cause.CANCELLED else State.FAILED

    @property
    def ending(self) -> Ending:
        """How its run has ended, for choosing the outputs to deliver."""
        if self.end_state is State.CANCELLED:
            return Ending.CANCEL
        return Ending.FAILURE if self.fault else Ending.of_exit(self.outcome.exit_code)

    @property
    def submission(self) -> CredentialUse:
        """The credential that it was submitted with. A restart replaces `certificates`, but not this."""
        if self.credentials:
            return self.credentials[0]
        return CredentialUse("submit", self.submitted_at, self.address, self.certificates, self.fqans, self.token)

    def with_credential(self, use: CredentialUse) -> "Job":
        """Return the job with this credential among those that acted on it, or the same record if it already is."""
        known = list(self.credentials or [self.submission])
        if any(map(use.is_like, known)):
            return self
        if len(known) >= MAX_CREDENTIALS:
            del known[MAX_CREDENTIALS // 2]
        return replace(self, credentials=(*known, use))

    def stepped(self, state: State, now: float) -> "Job":
        """Return the job in its next state. Raises ValueError if that state cannot follow this one."""
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"job {self.id} cannot go from {self.state} to {state}")
        started_at = self.started_at or (now if state is State.RUNNING else None)
        return replace(self, state=state, started_at=started_at, ended_at=now if state in ENDED else None)

    def has_advanced_since(self, earlier: "Job") -> bool:
        """Tell whether the job has changed state, or has been restarted, paused or continued."""
        return (self.state, self.restarts, self.paused) != (earlier.state, earlier.restarts, earlier.paused)


def wrong_state(job: Job, action: str) -> JobError:
    """Return the error for an action that the job's state does not allow."""
    return JobError(Cause.WRONG_STATE, f"a job that is {job.state} cannot {action}")
