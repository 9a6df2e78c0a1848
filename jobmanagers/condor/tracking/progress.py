"""How far each copy of one job has got: from its event log as that grows, and from the schedd where the log fails."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from htcondor2 import JobEventType as Event

from jobmanagers.condor.submit.description import queued_copies
from jobmanagers.condor.tracking import events
from jobmanagers.condor.tracking.event_log import EventLog
from jobmanagers.condor.tracking.usage import EntryUsage, with_usage
from jobmanagers.description import JobDescription
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import State


class Progress:
    """HTCondor follows each event with a copy of some attributes of the job's ad, which has the host and the usage."""

    def __init__(self, log: Path, job: JobDescription) -> None:
        self._log = EventLog(log)
        self._job = job
        self._expected = queued_copies(job)
        self._started: dict[int, int] = {}
        self._exits: dict[int, Outcome] = {}
        self._nodes: list[Status] = []
        self._usage: defaultdict[int, EntryUsage] = defaultdict(EntryUsage)
        self._has_ad_events = False
        self._awaiting_ad: set[int] = set()
        self.copies: dict[int, Status] = {}

    @property
    def status(self) -> Status | None:
        """Of the job as a whole, once every copy has been heard of. Its end waits for the last figures of its usage."""
        if len(self.copies) < self._expected:
            return None
        status = events.combine([*self.copies.values(), *self._nodes])
        if status.outcome is None:
            return status
        return None if self._awaiting_ad else replace(status, outcome=self.with_usage(status.outcome))

    @property
    def is_doomed(self) -> bool:
        """Whether a copy is held for something that no release would mend."""
        return any(each.outcome and each.state is not State.FINISHING for each in self.copies.values())

    def with_usage(self, outcome: Outcome) -> Outcome:
        """Add what the job is known to have used."""
        entries = [self._usage[number] for number in self.copies]
        return with_usage(outcome, entries, self._job.count // self._expected, self._job.resources.cores)

    def read_log(self) -> None:
        for event in self._log.news():
            self._note_usage(event)
            if exited := events.exit_before_transfer(event):
                self._exits[event.proc] = exited
            last = self.copies.get(event.proc) or events.at_first(event.cluster, self._job)
            if now := events.after(event, last, self._job):
                self.copies[event.proc] = events.with_exit(now, self._exits.get(event.proc))
            if node := events.node_end(event):
                self._nodes.append(node)
            elif now and now.state in (State.QUEUED, State.HELD):
                self._nodes.clear()

    def update_from_ads(self, ads: Iterable[Mapping[str, Any]], *, left_queue: bool) -> None:
        """Takes the word of the schedd's queue or history, which must be no older than the last reading."""
        if left_queue:
            self._awaiting_ad.clear()
        for ad in ads:
            number = ad["ProcId"]
            self._usage[number] = self._usage[number].with_ad(ad)
            told, last = events.from_ad(ad, self._job, left_queue=left_queue), self.copies.get(number)
            if told and last is None:
                self._log.damaged = True
                self.copies[number] = told
            elif told and last and self._corrects(told.state, last.state):
                self.copies[number] = replace(told, host=last.host, outcome=last.outcome or told.outcome)

    def _note_usage(self, event: Any) -> None:
        number = event.proc
        if event.type is Event.JOB_AD_INFORMATION:
            self._usage[number] = self._usage[number].with_ad(event)
            self._has_ad_events = True
            self._awaiting_ad.discard(number)
        elif event.type in events.STARTS:
            self._started[number] = event.timestamp
        elif event.type in (Event.JOB_TERMINATED, Event.JOB_ABORTED):
            if self._has_ad_events:
                self._awaiting_ad.add(number)
            if event.type is Event.JOB_TERMINATED:
                seconds = event.timestamp - self._started.get(number, event.timestamp)
                self._usage[number] = self._usage[number].with_last_run(event, seconds)

    def _corrects(self, told: State, known: State) -> bool:
        # The queue calls a job running from before it starts until after it stops.
        return known not in (told, State.FINISHING) and (told is not State.RUNNING or self._log.damaged)
