"""How far each copy of one job has got: from its event log as that grows, and from the schedd where the log fails."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jobmanagers.condor import events
from jobmanagers.condor.event_log import EventLog
from jobmanagers.condor.submit_description import queued_copies
from jobmanagers.description import JobDescription
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import State


class Progress:
    def __init__(self, log: Path, job: JobDescription) -> None:
        self._log = EventLog(log)
        self._job = job
        self._expected = queued_copies(job)
        self._started: dict[int, int] = {}
        self._exits: dict[int, Outcome] = {}
        self._nodes: list[Status] = []
        self.copies: dict[int, Status] = {}

    @property
    def status(self) -> Status | None:
        """Of the job as a whole, once every copy has been heard of."""
        return events.combine([*self.copies.values(), *self._nodes]) if len(self.copies) >= self._expected else None

    @property
    def is_doomed(self) -> bool:
        """Whether a copy is held for something that no release would mend."""
        return any(each.outcome and each.state is not State.FINISHING for each in self.copies.values())

    def read_log(self) -> None:
        for event in self._log.news():
            if event.type in events.STARTS:
                self._started.setdefault(event.proc, event.timestamp)
            if exited := events.exit_before_transfer(event):
                self._exits[event.proc] = exited
            last = self.copies.get(event.proc) or events.at_first(event.cluster, self._job)
            if now := events.after(event, last, self._job, self._started.get(event.proc)):
                self.copies[event.proc] = events.with_exit(now, self._exits.get(event.proc))
            if node := events.node_end(event):
                self._nodes.append(node)
            elif now and now.state in (State.QUEUED, State.HELD):
                self._nodes.clear()

    def hear(self, ads: Iterable[Mapping[str, Any]], *, left_queue: bool) -> None:
        """Takes the word of the schedd's queue or history, which must be no older than the last reading."""
        for ad in ads:
            told, last = events.from_ad(ad, self._job, left_queue=left_queue), self.copies.get(ad["ProcId"])
            if told and last is None:
                self._log.damaged = True
                self.copies[ad["ProcId"]] = told
            elif told and last and self._corrects(told.state, last.state):
                self.copies[ad["ProcId"]] = replace(told, host=last.host, outcome=last.outcome or told.outcome)

    def _corrects(self, told: State, known: State) -> bool:
        # The queue calls a job running from before it starts until after it stops.
        return known not in (told, State.FINISHING) and (told is not State.RUNNING or self._log.damaged)
