"""All that the gateway knows of one job. This is what the store keeps."""

from dataclasses import dataclass, replace
from typing import Literal

from gateway.config import ManagerName
from gateway.model.request import JobRequest
from gateway.security.trust import CertificateId
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import ENDED, TRANSITIONS, State


@dataclass(frozen=True)
class Callback:
    url: str
    mask: int


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    account: str
    queue: str
    manager: ManagerName
    request: JobRequest
    source: tuple[str, ...]  # the request as it was sent, then any amendments
    submitted_at: float
    door: Literal["gram", "arc"] = "gram"
    proxy: str | None = None  # PEM, until the job's files are released
    delegation: str | None = None  # the id under which its owner renews that proxy over HTTPS
    vo: str | None = None
    certificates: tuple[CertificateId, ...] = ()  # that its owner showed; if one is revoked, the job may not start

    state: State = State.ACCEPTED
    status: Status = Status(State.SUBMITTING)  # the job manager's last word
    fault: Fault | None = None  # why it failed, or why the gateway is ending it
    started_at: float | None = None
    ended_at: float | None = None
    deadline: float | None = None  # when its allowance for staying as it is runs out
    restarts: int = 0

    uploaded: tuple[str, ...] = ()
    on_hold: bool = False  # by its owner
    paused: bool = False  # its owner is away: nothing is delivered or announced
    callbacks: tuple[Callback, ...] = ()
    announced: bool = True  # False until its end has gone to the callbacks
    undelivered: bool = False  # some of its results have not reached their destination
    released: bool = False  # its files are gone
    unwanted: bool = False  # its owner has cleaned it, and it goes as soon as it has ended

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_live(self) -> bool:
        return not (self.has_ended and self.announced)

    @property
    def awaited(self) -> set[str]:
        """The files that its owner has yet to send."""
        return set(self.request.staging.uploads) - set(self.uploaded)

    @property
    def outcome(self) -> Outcome:
        return self.status.outcome or Outcome()

    @property
    def verdict(self) -> State:
        """The state that it ends in, if nothing more goes wrong."""
        if self.fault is None:
            return State.DONE
        return State.CANCELLED if self.fault.cause is Cause.CANCELLED else State.FAILED

    def stepped(self, state: State, now: float) -> "Job":
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"job {self.id} cannot go from {self.state} to {state}")
        started_at = self.started_at or (now if state is State.RUNNING else None)
        return replace(self, state=state, started_at=started_at, ended_at=now if state in ENDED else None)

    def has_news_since(self, earlier: "Job") -> bool:
        return (self.state, self.restarts, self.paused) != (earlier.state, earlier.restarts, earlier.paused)
