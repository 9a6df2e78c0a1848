"""The condor job manager: submits jobs, follows their event logs, and now and then checks those against the queue."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from twisted.internet import inotify
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.python.filepath import FilePath

from infoprovider.support.background import every, in_background
from infoprovider.support.reactor import Reactor
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.preference_timer import PreferenceTimer
from jobmanagers.condor.schedd.requests import Act, ListHistory, ListQueue, MatchMachines
from jobmanagers.condor.schedd.submitter import Submitter
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit import returned
from jobmanagers.condor.submit.description import JOB_ID, RUN_ID, check_site_path, job_constraint, queued_copies
from jobmanagers.condor.submit.streams import join_parts
from jobmanagers.condor.tracking.holds import BY_OWNER, CANNOT_START
from jobmanagers.condor.tracking.progress import Progress
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Action, Outcome, Reporter, SchedulerWatcher, Status, failed
from jobmanagers.states import State

LOST = Fault(Cause.LOST, "how the job ended cannot be known: HTCondor's queue, history and event log do not say")
_ACTIONS = {Action.HOLD: "Hold", Action.RELEASE: "Release", Action.SUSPEND: "Suspend", Action.RESUME: "Continue"}
_NOT_FOUND = 127  # a shell's exit code
_READ_AT_ONCE = 200  # logs, before other work has its turn
_READ_DELAY = 0.0001  # seconds for each copy: every reading ends with a look at them all


@dataclass
class _Followed:
    id: str
    job: JobDescription
    progress: Progress
    submitting: Deferred[None] | None = None
    removing: bool = False
    read_is_due: bool = False
    requirements: str = ""
    reported: Status | None = None

    @property
    def constraint(self) -> str:
        return job_constraint(self.id, self.job)


class CondorManager:
    """A job's event log is also its record here: it is made before the first attempt to submit the job."""

    def __init__(
        self,
        reactor: Reactor,
        logs: Path,
        settings: CondorSettings,
        admission: Admission,
        report: Reporter,
        troubled: SchedulerWatcher,
    ) -> None:
        self._reactor = reactor
        self._logs = logs
        self._admission = admission
        self._report = report
        self._schedd = Schedd(reactor, settings.timeout_seconds, troubled)
        self._submitter = Submitter(reactor, self._schedd, admission)
        self._preference_timer = PreferenceTimer(reactor, self._schedd, settings.scarce_wait_seconds)
        self._jobs: dict[str, _Followed] = {}
        logs.mkdir(exist_ok=True)
        notifier = inotify.INotify(reactor)
        notifier.startReading()
        notifier.watch(FilePath(logs), inotify.IN_MODIFY | inotify.IN_DELETE, callbacks=[self._log_changed])
        every(reactor, settings.reconcile_seconds, self._reconcile)

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        self._admission.check(job, time.time(), files_ready=files_ready)
        check_site_path(str(self._logs))

    def was_given(self, job_id: str) -> bool:
        return job_id in self._jobs or self._log(job_id).exists()

    def submit(self, job_id: str, job: JobDescription) -> None:
        if job_id not in self._jobs:
            followed = self._take_up(job_id, job)
            followed.submitting = in_background(self._submit(followed))

    def follow(self, job_id: str, job: JobDescription) -> None:
        if job_id not in self._jobs:
            self._read_soon(self._take_up(job_id, job))

    def cancel(self, job_id: str, job: JobDescription) -> None:
        followed = self._jobs.get(job_id) or self._take_up(job_id, job)
        if followed.submitting:
            followed.submitting.cancel()
            followed.submitting = None
            # It was never sent, so the schedd, which may be down, need not be asked.
            if not self._log(job_id).exists():
                self._end(followed, failed(CANCELLED))
                return
        self._remove(followed, "cancelled through the gateway")

    async def control(self, job_id: str, action: Action) -> None:
        followed = self._jobs.get(job_id)
        request = followed and Act(_ACTIONS[action], followed.constraint, BY_OWNER)
        if not request or not (await self._schedd.ask(request)).changed:
            raise JobError(Cause.WRONG_STATE, f"HTCondor cannot {action} the job in its present state")

    async def explain(self, job_id: str, job: JobDescription) -> str:
        followed = self._jobs.get(job_id)
        if followed and followed.submitting:
            return self._submitter.delay
        explanation = self._admission.explain(job)
        if explanation.clauses and not self._schedd.problem:
            question = MatchMachines(job_constraint(job_id, job), [each.expression for each in explanation.clauses])
            with suppress(JobError):
                return explanation.text((await self._schedd.ask(question)).groups)
        return explanation.text()

    def forget(self, job_id: str) -> None:
        self._log(job_id).unlink(missing_ok=True)

    def _take_up(self, job_id: str, job: JobDescription) -> _Followed:
        self._jobs[job_id] = _Followed(job_id, job, Progress(self._log(job_id), job))
        return self._jobs[job_id]

    def _log(self, job_id: str) -> Path:
        return self._logs / f"{job_id}.log"

    # Into the queue and out of it.

    async def _submit(self, followed: _Followed) -> None:
        try:
            followed.requirements = await self._submitter.submit(followed.id, followed.job, self._log(followed.id))
        except JobError as error:
            self._end(followed, failed(error.fault))
        else:
            followed.submitting = None
            self._read(followed)

    def _remove(self, followed: _Followed, reason: str) -> None:
        async def remove() -> None:
            reply = await self._schedd.call_until_answered(Act("Remove", followed.constraint, reason))
            self._read(followed)
            if reply.changed or not self._follows(followed):
                return
            if not followed.progress.copies:
                self._end(followed, failed(CANCELLED))
                return
            # The job is on its way out of the queue, or the schedd has lost it.
            queued = (await self._schedd.call_until_answered(ListQueue(followed.constraint))).ads
            self._read(followed)
            if not queued and self._follows(followed):
                with suppress(JobError):
                    await self._check_against(followed, queued)

        if not followed.removing:
            followed.removing = True
            in_background(remove())

    def _end(self, followed: _Followed, status: Status) -> None:
        async def collect_and_report(outcome: Outcome) -> None:
            outcome = await deferToThread(_collect_results, followed.job, outcome)
            self._report(followed.id, replace(status, outcome=outcome))

        if not self._follows(followed):
            return
        del self._jobs[followed.id]
        self._submitter.note_ended_job()
        if followed.progress.copies and status.outcome:
            in_background(collect_and_report(status.outcome))
        else:
            self._report(followed.id, status)

    # Following the log.

    def _follows(self, followed: _Followed) -> bool:
        return self._jobs.get(followed.id) is followed

    def _log_changed(self, _watch: object, path: FilePath[bytes], _mask: int) -> None:
        if followed := self._jobs.get(path.basename().decode(errors="replace").removesuffix(".log")):
            self._read_soon(followed)

    def _read_soon(self, followed: _Followed) -> None:
        if not followed.read_is_due:
            followed.read_is_due = True
            self._reactor.callLater(_READ_DELAY * followed.job.count, self._read, followed)

    def _read(self, followed: _Followed) -> None:
        followed.read_is_due = False
        if self._follows(followed) and not followed.submitting:
            followed.progress.read_log()
            self._act_on_progress(followed)

    def _act_on_progress(self, followed: _Followed) -> None:
        if followed.progress.is_doomed:
            self._remove(followed, "it is held for good")
        elif status := followed.progress.status:
            status = replace(status, requirements=followed.requirements)
            if status.outcome:
                self._end(followed, status)
            elif status != followed.reported:
                followed.reported = status
                self._report(followed.id, status)
                self._preference_timer.note_waiting_job()

    # Checking the logs against the schedd. This matters only when one is damaged, or a change went unnoticed.

    async def _reconcile(self) -> None:
        """One query for all the account's jobs."""
        before = [(each, dict(each.progress.copies)) for each in self._jobs.values() if not each.submitting]
        if not before and not self._schedd.problem:
            return
        with suppress(JobError):
            queue = defaultdict(list)
            for ad in (await self._schedd.ask(ListQueue(f"{JOB_ID} isnt undefined"))).ads:
                queue[ad.get(JOB_ID), ad.get(RUN_ID, "")].append(ad)
            for number, (followed, copies) in enumerate(before, 1):
                if not number % _READ_AT_ONCE:
                    await deferLater(self._reactor, 0)
                self._read(followed)
                # The answer is out of date for a job that has changed meanwhile.
                if self._follows(followed) and followed.progress.copies == copies:
                    await self._check_against(followed, queue[followed.id, followed.job.run_id])

    async def _check_against(self, followed: _Followed, queued: list[dict[str, Any]]) -> None:
        ads = queued or (await self._schedd.ask(ListHistory(followed.constraint, queued_copies(followed.job)))).ads
        followed.progress.update_from_ads(ads, left_queue=not queued)
        self._act_on_progress(followed)
        if not queued:
            self._end(followed, Status(State.FINISHING, outcome=followed.progress.with_usage(Outcome(fault=LOST))))


def _collect_results(job: JobDescription, outcome: Outcome) -> Outcome:
    """Put an ended job's output and files in their places, and return its outcome after that. Waits for the disk."""
    try:
        join_parts(job)
        returned.move_results(job)
    except JobError as error:
        return replace(outcome, fault=outcome.fault or error.fault)
    if returned.failed_to_start(job) and not outcome.fault:
        problem = (
            "it, or the interpreter that it names, is missing"
            if outcome.exit_code == _NOT_FOUND
            else "it was not built for that machine"
        )
        return replace(
            outcome, exit_code=None, fault=replace(CANNOT_START, message=f"{CANNOT_START.message}: {problem}")
        )
    return outcome
