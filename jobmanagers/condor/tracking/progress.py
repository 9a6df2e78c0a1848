"""A condor job's progress, read from its event log as that grows."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from htcondor2 import JobEventType as Event

from jobmanagers.batch.progress import Progress, QueueEntry
from jobmanagers.condor.submit.description import queued_copies
from jobmanagers.condor.tracking import events
from jobmanagers.condor.tracking.event_log import EventLog
from jobmanagers.condor.tracking.usage import usage_at_end, usage_in_ad
from jobmanagers.description import JobDescription
from jobmanagers.manager import Outcome, Status
from jobmanagers.states import State


class LogProgress(Progress):
    """Follows a job through its event log.

    HTCondor follows each event with an ad event: a copy of the job's attributes for its host, exit and usage.
    """

    def __init__(self, log: Path, job: JobDescription) -> None:
        super().__init__(job, queued_copies(job))
        self._log = EventLog(log)
        self._start_times: dict[int, int] = {}
        self._exits: dict[int, Outcome] = {}
        self._ended_nodes: list[Status] = []
        self._has_ad_events = False
        self._awaiting_ad_event: set[int] = set()

    @property
    def status(self) -> Status | None:
        """The status of the job as a whole. Its end waits for the last figures of its usage."""
        status = super().status
        return None if status and status.outcome and self._awaiting_ad_event else status

    def refresh(self) -> None:
        for event in self._log.read_new():
            number = events.copy_number(event.proc, self._job)
            self._note_usage(event, number)
            if exited := events.exit_before_transfer(event):
                self._exits[number] = exited
            before = self.copies.get(number) or events.first_status(event.cluster, event.proc, self._job)
            after = events.status_after(event, before, self._job)
            if after:
                self.copies[number] = events.with_exit(after, self._exits.get(number))
            if node := events.node_end(event):
                self._ended_nodes.append(node)
            elif after and after.state in (State.QUEUED, State.HELD):
                self._ended_nodes.clear()

    def update(self, entries: Iterable[QueueEntry], *, left_queue: bool) -> None:
        known = len(self.copies)
        super().update(entries, left_queue=left_queue)
        if len(self.copies) > known:
            self._log.damaged = True  # It lacks a copy that the schedd knows.
        if left_queue:
            self._awaiting_ad_event.clear()

    def _note_usage(self, event: Any, number: int) -> None:
        usage = self._usage[number]
        if event.type is Event.JOB_AD_INFORMATION:
            self._usage[number] = usage.updated(usage_in_ad(event))
            self._has_ad_events = True
            self._awaiting_ad_event.discard(number)
        elif event.type in events.STARTS:
            self._start_times[number] = event.timestamp
        elif event.type is Event.JOB_TERMINATED:
            last_run = event.timestamp - self._start_times.get(number, event.timestamp)
            self._usage[number] = usage.updated(usage_at_end(event, usage.wall_time or last_run))
        if self._has_ad_events and event.type in (Event.JOB_TERMINATED, Event.JOB_ABORTED):
            self._awaiting_ad_event.add(number)

    def _parts(self) -> list[Status]:
        return [*super()._parts(), *self._ended_nodes]

    def _is_correction(self, listed: State, known: State) -> bool:
        # The queue calls a job running from before it starts until after it stops, so a sound log knows better.
        return super()._is_correction(listed, known) and (listed is not State.RUNNING or self._log.damaged)
