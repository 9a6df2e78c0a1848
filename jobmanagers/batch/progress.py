"""How far each entry of one batch job has got, and what that makes of the job as a whole."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from jobmanagers.batch.usage import EntryUsage, job_executions, with_usage
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import State

_ON_A_MACHINE = (State.RUNNING, State.SUSPENDED)


@dataclass(frozen=True)
class QueueEntry:
    """What the scheduler's queue or history says of one copy of a job."""

    number: int  # from 0
    status: Status | None  # None while it is on its way out of the queue
    usage: EntryUsage = EntryUsage()


class Progress:
    def __init__(self, job: JobDescription, expected_entries: int) -> None:
        self._job = job
        self._expected_entries = expected_entries
        self._usage: defaultdict[int, EntryUsage] = defaultdict(EntryUsage)
        self.copies: dict[int, Status] = {}

    @property
    def status(self) -> Status | None:
        """The status of the job as a whole, once that of every copy is known."""
        if len(self.copies) < self._expected_entries:
            return None
        entries = ((self._usage[number], copy.state in _ON_A_MACHINE) for number, copy in self.copies.items())
        status = replace(_combine(self._parts()), executions=job_executions(entries))
        return replace(status, outcome=self.with_usage(status.outcome)) if status.outcome else status

    @property
    def must_be_removed(self) -> bool:
        """Whether a copy has failed permanently but is still in the queue, as when it is held for passing a limit."""
        return any(copy.outcome and copy.state is not State.FINISHING for copy in self.copies.values())

    def with_usage(self, outcome: Outcome) -> Outcome:
        """Add what the job is known to have used."""
        entries = [self._usage[number] for number in self.copies]
        return with_usage(outcome, entries, self._job.count // self._expected_entries, self._job.resources.cores)

    def refresh(self) -> None:
        """Read the batch system's faster source, if it has one."""

    def update(self, entries: Iterable[QueueEntry], *, left_queue: bool) -> None:
        """Take what the queue or the history says. That must be no older than the last `refresh`."""
        for entry in entries:
            self._usage[entry.number] = self._usage[entry.number].updated(entry.usage)
            known = self.copies.get(entry.number)
            if entry.status and known is None:
                self.copies[entry.number] = entry.status
            elif entry.status and known and self._is_correction(entry.status.state, known.state):
                host, outcome = entry.status.host or known.host, known.outcome or entry.status.outcome
                self.copies[entry.number] = replace(entry.status, host=host, outcome=outcome)

    def _parts(self) -> list[Status]:
        """Return the statuses of which the job's own is made."""
        return list(self.copies.values())

    def _is_correction(self, listed: State, known: State) -> bool:
        return known not in (listed, State.FINISHING)


def _combine(parts: Sequence[Status]) -> Status:
    """A job is held if any part is, and has ended once all have, with the worst of their outcomes."""
    for state in (State.HELD, State.RUNNING, State.SUSPENDED, State.QUEUED):
        for part in parts:
            if part.state is state:
                return replace(part, outcome=None)
    return replace(parts[0], outcome=max((part.outcome for part in parts if part.outcome), key=_severity))


def _severity(outcome: Outcome) -> tuple[bool, bool, bool]:
    """Rank an outcome. One copy's fault makes the gateway remove the others, so a removal is the last cause to name."""
    has_own_fault = outcome.fault is not None and outcome.fault.cause is not Cause.REMOVED
    return has_own_fault, outcome.fault is not None, bool(outcome.exit_code)
