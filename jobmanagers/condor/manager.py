"""The condor job manager: submits jobs, follows their event logs, and now and then checks those against the queue."""

import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from twisted.internet import inotify
from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread
from twisted.python.filepath import FilePath

from infoprovider.background import every, in_background
from jobmanagers.condor import events
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.schedd import Schedd
from jobmanagers.condor.schedd_requests import Act, ListHistory, ListQueue, StopChoosing, Submit
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit_description import JOB_ID, job_constraint, queued_copies, stream_parts
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError, using_file
from jobmanagers.manager import CANCELLED, Action, Reporter, Status, Troubled, failed
from jobmanagers.states import State

LOST = Fault(Cause.LOST, "how the job ended cannot be known: HTCondor's queue, history and event log do not say")
_ACTIONS = {Action.HOLD: "Hold", Action.RELEASE: "Release", Action.SUSPEND: "Suspend", Action.RESUME: "Continue"}
_READ_DELAY = 0.001  # seconds for each copy: a log is read whole, so a long one is read less often


@dataclass
class _Followed:
    id: str
    job: JobDescription
    submitting: Deferred[None] | None = None
    removing: bool = False
    read_is_due: bool = False
    requirements: str = ""
    copies: dict[int, Status] = field(default_factory=dict)
    reported: Status | None = None


class CondorManager:
    def __init__(
        self,
        reactor: Any,
        logs: Path,
        settings: CondorSettings,
        admission: Admission,
        report: Reporter,
        troubled: Troubled,
    ) -> None:
        self._reactor = reactor
        self._logs = logs
        self._report = report
        self._schedd = Schedd(reactor, settings.timeout_seconds, troubled)
        self._admission = admission
        self._patience = settings.scarce_wait_seconds
        self._choosy_until = 0.0
        self._jobs: dict[str, _Followed] = {}
        logs.mkdir(exist_ok=True)
        notifier = inotify.INotify(reactor)
        notifier.startReading()
        notifier.watch(FilePath(logs), inotify.IN_MODIFY, callbacks=[self._log_grew])
        every(reactor, settings.reconcile_seconds, self._reconcile)
        if self._patience:
            every(reactor, self._patience / 4, self._stop_choosing)

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        self._admission.admit("", job, str(self._logs), self._reactor.seconds(), files_ready=files_ready)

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
        self._remove(followed, "cancelled through the gateway")

    async def control(self, job_id: str, action: Action) -> None:
        followed = self._jobs.get(job_id)
        request = followed and Act(_ACTIONS[action], self._in_queue(followed), "at its owner's request")
        if not request or not (await self._schedd.ask(request)).changed:
            raise JobError(Cause.WRONG_STATE, f"HTCondor cannot {action} the job in its present state")

    def explain(self, job: JobDescription) -> str:
        return self._admission.explain(job)

    def forget(self, job_id: str) -> None:
        self._log(job_id).unlink(missing_ok=True)

    def _take_up(self, job_id: str, job: JobDescription) -> _Followed:
        self._jobs[job_id] = _Followed(job_id, job)
        return self._jobs[job_id]

    async def _submit(self, followed: _Followed) -> None:
        def delayed(problem: str) -> None:
            self._report(followed.id, Status(State.SUBMITTING, reason=problem))

        log = self._log(followed.id)
        try:
            description = self._admission.admit(
                followed.id, followed.job, str(log), self._reactor.seconds(), files_ready=True
            )
        except JobError as error:
            # An earlier attempt may have been admitted, and be running. With no description this only looks for it.
            reply = await self._schedd.insist(Submit(followed.id, "", str(log))) if log.exists() else None
            if reply is None or reply.refusal:
                self._end(followed, failed(error.fault))
                return
        else:
            reply = await self._schedd.insist(Submit(followed.id, description, str(log)), delayed)
        followed.submitting = None
        if reply.refusal:
            self._end(followed, failed(Fault(Cause.SCHEDULER, f"HTCondor refused the job: {reply.refusal}")))
        else:
            followed.requirements = reply.requirements
            self._read(followed)

    def _remove(self, followed: _Followed, reason: str) -> None:
        async def remove() -> None:
            # Without a log it was never sent, and the schedd, which may be down, need not be asked.
            sent = self._log(followed.id).exists() or not followed.submitting
            removed = sent and (await self._schedd.insist(Act("Remove", self._in_queue(followed), reason))).changed
            followed.submitting = None
            self._read(followed)
            if not removed and not followed.copies:
                self._end(followed, failed(CANCELLED))

        if not followed.removing:
            followed.removing = True
            in_background(remove())

    def _log_grew(self, _watch: object, path: FilePath[bytes], _mask: int) -> None:
        if followed := self._jobs.get(path.basename().decode(errors="replace").removesuffix(".log")):
            self._read_soon(followed)

    def _read_soon(self, followed: _Followed) -> None:
        if not followed.read_is_due:
            followed.read_is_due = True
            self._reactor.callLater(_READ_DELAY * followed.job.count, self._read, followed)

    def _read(self, followed: _Followed) -> None:
        followed.read_is_due = False
        if not followed.submitting:
            self._learn(followed, events.read_log(self._log(followed.id), followed.job))

    def _learn(self, followed: _Followed, copies: dict[int, Status]) -> None:
        if self._jobs.get(followed.id) is not followed:
            return
        followed.copies |= copies
        if len(followed.copies) < queued_copies(followed.job):
            return
        if any(copy.outcome and copy.state is not State.FINISHING for copy in followed.copies.values()):
            self._remove(followed, "it passed a limit of its request")
            return
        status = replace(events.combine(list(followed.copies.values())), requirements=followed.requirements)
        if status.outcome:
            self._end(followed, status)
        elif status != followed.reported:
            followed.reported = status
            self._report(followed.id, status)
            if status.state is State.QUEUED:
                self._choosy_until = self._reactor.seconds() + self._patience

    def _end(self, followed: _Followed, status: Status) -> None:
        async def merge_and_report() -> None:
            try:
                await deferToThread(_merge_streams, followed.job)
            except JobError as error:
                self._report(followed.id, failed(error.fault))
            else:
                self._report(followed.id, status)

        if self._jobs.pop(followed.id, None) is None:
            return
        if followed.copies and stream_parts(followed.job):
            in_background(merge_and_report())
        else:
            self._report(followed.id, status)

    async def _reconcile(self) -> None:
        """One query for all the account's jobs. It matters only when a log is damaged or a change went unnoticed."""
        before = [(each, dict(each.copies)) for each in self._jobs.values() if not each.submitting]
        if not before and not self._schedd.problem:
            return
        with suppress(JobError):
            queue = defaultdict(list)
            for ad in (await self._schedd.ask(ListQueue())).ads:
                queue[ad.get(JOB_ID)].append(ad)
            for followed, copies in before:
                # The answer is out of date for a job that has changed meanwhile.
                if followed.id in self._jobs and followed.copies == copies:
                    await self._check_against(followed, queue[followed.id])

    async def _check_against(self, followed: _Followed, ads: list[dict[str, Any]]) -> None:
        queued = events.from_ads(ads, followed.job, left_queue=False)
        if ads and all(n in followed.copies and followed.copies[n].state is each.state for n, each in queued.items()):
            return
        logged = events.read_log(self._log(followed.id), followed.job)
        # The queue calls a job running before it has started, so it is believed only where the log is silent.
        self._learn(followed, queued | logged)
        if not ads and followed.id in self._jobs:
            history = await self._schedd.ask(ListHistory(followed.id, queued_copies(followed.job)))
            self._learn(followed, events.from_ads(history.ads, followed.job, left_queue=True))
            self._end(followed, failed(LOST))

    async def _stop_choosing(self) -> None:
        if self._choosy_until:
            asked_at = self._reactor.seconds()
            await self._schedd.insist(StopChoosing(self._patience))
            if self._choosy_until < asked_at - 1:
                self._choosy_until = 0

    def _in_queue(self, followed: _Followed) -> str | list[str]:
        """By id where that is known, since a constraint has the schedd look at every job."""
        if len(followed.copies) < queued_copies(followed.job):
            return job_constraint(followed.id)
        return [f"{copy.batch_id}.{number}" for number, copy in followed.copies.items()]

    def _log(self, job_id: str) -> Path:
        return self._logs / f"{job_id}.log"


def _merge_streams(job: JobDescription) -> None:
    for path, stem in stream_parts(job).items():
        with using_file("stdout" if path == job.stdout else "stderr", path), open(path, "wb") as merged:
            for number in range(job.count):
                with suppress(FileNotFoundError), open(f"{stem}{number}", "rb") as part:
                    shutil.copyfileobj(part, merged)
