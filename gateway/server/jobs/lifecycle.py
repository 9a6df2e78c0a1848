"""The life cycle of a job. Every change goes through `_change`, and is saved before the server acts on it."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from gateway.agent.messages import Advance, Reported, Staged, Withdrawn
from gateway.config import Config
from gateway.model.encoding import encode
from gateway.model.request import JobRequest
from gateway.server.audit import audit
from gateway.server.jobs import tasks
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.caps import Caps
from gateway.server.jobs.job import Callback, Job
from gateway.server.jobs.restarts import Restart, afresh, is_retried, with_new_run
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.timeouts import timeout
from gateway.server.jobs.uploads import UPLOAD_SECONDS, UploadActivity
from infoprovider.support.services import AsyncService
from infoprovider.support.values import replace
from jobmanagers.arrays import array_id_of
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import CANCELLED, Holder, Status
from jobmanagers.states import BATCH, WITH_MANAGER, State

Subscriber = Callable[[Job, Job], object]  # is given a job before and after each saved change

_MAX_REPORT_BYTES = 1 << 17  # far more than the longest requirements take
_DELETE_RETRY_SECONDS = 60
_DEADLINE_LAG_SECONDS = 300
_PUT_OFF_SECONDS = 600  # until the next look at whether a ban, or a later job, still needs an ended job's files


class Lifecycle(AsyncService):
    """Makes all changes to jobs.

    A method that takes a job needs its latest record: get it from the store, and await nothing in between. The method
    returns the new record, which is saved a moment later.
    """

    def __init__(self, now: Callable[[], float], config: Config, store: JobStore, agents: Agents) -> None:
        """`now` gives the seconds since the epoch."""
        self._now = now
        self._config = config
        self._store = store
        self._agents = agents
        self._subscribers: list[Subscriber] = []
        self._uploads = UploadActivity(now())
        self.is_evidence: Callable[[Job], bool] = lambda _: False  # whether a ban protects the job's files
        self.choose_manager: Callable[[Job], str] = lambda job: job.manager
        self.caps = Caps(config, agents.troubles)

    async def start(self) -> None:
        for job in self._store.live.values():
            self.caps.note(job)

    def subscribe(self, subscriber: Subscriber) -> None:
        """Call `subscriber` after each saved change."""
        self._subscribers.append(subscriber)

    def start_waiting_jobs(self) -> None:
        """Start waiting jobs for as long as the caps leave room."""
        while job_id := self.caps.next_job():
            job = self._store.live[job_id]
            self._change(job, job)

    def attend(self, job: Job) -> None:
        """Give the job to its account's agent, unless that has it already or has nothing to do for it."""

        def send() -> None:
            if not self._agents.has_job(job):
                self._send_to_agent(job)

        if job.needs_agent:
            self._store.once_saved(send)

    def resend(self, job_ids: Iterable[str]) -> None:
        """Give the jobs of an agent that was lost to the next one."""
        for job in filter(None, map(self._store.live.get, sorted(job_ids))):
            self.attend(job)

    def recall(self, job: Job) -> None:
        """Ask for a SUBMITTING job back, to give it to another schedd. It moves only if its agent withdraws it.

        Every later message about this run repeats the request, so none that is still on its way can submit it.
        """
        self._change(job, replace(job, recalled=True))

    # What a job's owner can do.

    def accept(self, job: Job) -> Job:
        """Take a new job. It goes on at once, unless it must wait for a commit, for uploads or for other jobs."""
        job = with_new_run(job)
        self._store.introduce(job)
        if job.request.two_phase or job.awaited or job.waits_for:
            return self._change(job, self._with_deadline(job))
        return self._change(job, job, State.PREPARING)

    def withdraw(self, job: Job) -> None:
        """Undo `accept` for a job that could not be saved. Nothing has been done for such a job."""
        self._store.delete(job)
        self.caps.note(replace(job, state=State.CANCELLED))
        self.start_waiting_jobs()

    def commit(self, job: Job) -> Job:
        """Let a new or restarted job go on. This is the second step of GRAM's two-phase commit."""
        return self._change(job, replace(job, paused=False), State.PREPARING if job.state is State.ACCEPTED else None)

    def extend_commit(self, job: Job, seconds: int) -> Job:
        """Give the owner more time to commit the job's start or its end."""
        if job.deadline is None or job.released or not (job.state is State.ACCEPTED or job.has_ended):
            return job
        return self._change(job, replace(job, deadline=job.deadline + seconds))

    def note_upload_progress(self, job: Job) -> None:
        """Record that a piece of a file has arrived. Raises `JobError` if the job ended while it waited for files."""
        if job.has_ended and job.awaited:
            why = f": {job.fault.message}" if job.fault else ""
            raise JobError(Cause.WRONG_STATE, f"the job is {job.state}, so it takes no more files{why}")
        if job.state is State.ACCEPTED:
            self._uploads.note(job, self._now())

    def note_uploads(self, job: Job, paths: Iterable[str]) -> Job:
        """Record that whole files have arrived. The job goes on by itself once it has all that it waits for."""
        self.note_upload_progress(job)
        if job.state is not State.ACCEPTED or not (arrived := sorted(job.awaited.intersection(paths))):
            return job
        old, job = job, replace(job, uploaded=(*job.uploaded, *arrived))
        # The whole record is written only for the last file, and now and then for a later deadline.
        if job.awaited and (job.deadline or 0) > self._now() + UPLOAD_SECONDS - _DEADLINE_LAG_SECONDS:
            self._store.put_uploads(job, arrived)
            return job
        return self._wait_for_less(old, job)

    def note_succeeded(self, job: Job, earlier_ids: Collection[str]) -> Job:
        """Record that some of the jobs that this one waits for have succeeded."""
        remaining = tuple(job_id for job_id in job.waits_for if job_id not in earlier_ids)
        return self._wait_for_less(job, replace(job, waits_for=remaining))

    def _wait_for_less(self, old: Job, job: Job) -> Job:
        if job.awaited or job.waits_for:
            return self._change(old, self._with_deadline(job))
        return self._change(old, job, State.PREPARING)

    def hold(self, job: Job, *, on_hold: bool) -> Job:
        """Record that the owner holds or releases the job."""
        if job.array_id and job.state is State.READY and not on_hold:
            return self._return_to_array(job, job) if job.id in self._store.live else job
        return job if job.has_ended else self._change(job, replace(job, on_hold=on_hold))

    def pause(self, job: Job) -> Job:
        """Stop the job's stage-out and callbacks until the next commit."""
        return job if job.has_ended else self._change(job, replace(job, paused=True))

    def renew(self, job: Job, proxy: str, delegation: str | None) -> Job:
        """Replace the job's proxy."""
        return job if job.released else self._change(job, replace(job, proxy=proxy, delegation=delegation))

    def set_callbacks(self, job: Job, callbacks: tuple[Callback, ...]) -> Job:
        return self._change(job, replace(job, callbacks=callbacks))

    def redirect(self, job: Job, request: JobRequest, source: tuple[str, ...]) -> Job:
        """Change where the job's output is sent."""
        return self._change(job, replace(job, request=request, source=source))

    def cancel(self, job: Job, fault: Fault = CANCELLED) -> Job:
        """End the job with this fault. If a job manager has the job, it ends when that manager reports its end."""
        if job.has_ended:
            return job
        undelivered = job.state is State.FINISHING and fault.cause is not Cause.CANCELLED
        ending = replace(job, fault=fault, paused=False, undelivered=undelivered)
        return self._change(job, ending, None if job.state in WITH_MANAGER else ending.end_state)

    def abandon(self, job: Job, fault: Fault) -> Job:
        """End the job's record without its agent, which may never run again. Its processes and files stay."""
        for task_id in list(self._store.live_tasks.get(job.id, ())):
            self.abandon(self._store.live[task_id], fault)
            job = self._store.live[job.id]
        if job.state in WITH_MANAGER:
            job = self._change(job, replace(job, fault=fault), State.FINISHING)
        return self.cancel(job, fault)

    def restart(self, job: Job, amended: Job, step: Restart) -> Job:
        """Carry out a restart. `amended` is the job with what its owner has changed in it."""
        amended = replace(amended, restarts=job.restarts + 1 if job.has_ended else job.restarts, undelivered=False)
        match step:
            case Restart.RUN:
                return self._change(job, replace(afresh(amended), retried=0), State.PREPARING)
            case Restart.DELIVER:
                # A fault of the run stays. One of the stage-out is forgotten.
                fault = job.fault if job.outcome.fault else None
                return self._change(job, replace(amended, fault=fault), State.FINISHING)
            case Restart.RESUME:
                return self._change(job, amended)

    def expire_now(self, job: Job) -> Job:
        """Have an ended job's files deleted now. Its record stays."""
        return job if job.released else self._change(job, replace(job, deadline=self._now()))

    def discard(self, job: Job) -> Job:
        """Cancel the job if it has not ended, and then delete its files and its record."""
        unwanted = replace(job, unwanted=True)
        return self.cancel(self._change(job, self._with_deadline(unwanted) if job.has_ended else unwanted))

    # What `Arrays` does.

    def start_task(self, task: Job) -> None:
        """Accept a task that has no record yet as a job of its own."""
        self._change(task, replace(with_new_run(task), state=State.ACCEPTED), State.PREPARING)

    def change_array(self, old: Job, array: Job, state: State | None = None) -> Job:
        return self._change(old, array, state)

    # Clean-up after a job's end. These changes start no work, and if a crash loses one the step is only repeated.

    def note_announced(self, job: Job) -> None:
        """Record that the job's end has gone to its callbacks."""
        self._store.put(replace(job, announced=True))

    def note_deleted_files(self, job: Job, *, succeeded: bool) -> None:
        """Record an attempt to delete the job's files. One that failed is repeated, until the record itself expires."""
        now = self._now()
        forget_at = (job.ended_at or 0) + self._config.gateway.retention_seconds
        # The account may have been deleted, and that must not keep the record for ever.
        if not succeeded and now <= forget_at:
            self._store.put(replace(job, deadline=now + _DELETE_RETRY_SECONDS))
        elif job.unwanted:
            self.forget(job)
        else:
            self._store.put(replace(job, released=True, deadline=forget_at, proxy=None))

    def put_off_deletion(self, job: Job) -> None:
        """Put off the deletion of an ended job's files and record."""
        self._store.put(replace(job, deadline=self._now() + _PUT_OFF_SECONDS))

    def forget(self, job: Job) -> None:
        """Delete the job's record."""
        self._store.delete(job)

    # Deadlines.

    def time_out(self, job: Job) -> None:
        """Act on a job that has not ended and has reached its deadline."""
        match job.state:
            case State.ACCEPTED if job.awaited and (deadline := self._uploads.deadline(job)) > self._now():
                self._change(job, replace(job, deadline=deadline))
            case State.ACCEPTED:
                missed = f"{min(job.awaited)} was not uploaded" if job.awaited else "the job was not committed"
                self.cancel(job, Fault(Cause.NEVER_STARTED, f"{missed} in time"))
            case State.SUBMITTING:
                slow = Status(State.SUBMITTING, reason="its job manager is slow to take it")
                self._change(job, replace(job, status=slow, deadline=None))
            case State.HELD:
                seconds = self._config.all_backends()[job.backend].held_seconds
                message = f"the job was not released within {seconds:g} s. {job.status.reason}"
                self._change(job, replace(job, fault=job.fault or Fault(Cause.SCHEDULER, message), deadline=None))
            case State.FINISHING:
                self.commit(job)

    # Reports from the agents.

    def on_report(self, account: str, report: Reported | Staged | Withdrawn) -> None:
        """Take a report from an account's agent.

        A user can control their own agent, so a report counts only for the jobs of that account.
        """
        job = self._store.live.get(report.job_id)
        if job is None or job.account != account:
            return
        if len(encode(report)) > _MAX_REPORT_BYTES:
            fault = Fault(Cause.LIMIT, "its agent's report on the job is too long to be kept")
            self.abandon(self.cancel(job, fault), fault)
        elif isinstance(report, Staged):
            self._on_staged(job, report)
        elif isinstance(report, Withdrawn):
            self._on_withdrawn(job, report)
        elif job.state in WITH_MANAGER:
            self._on_status(job, report)

    def _on_withdrawn(self, job: Job, report: Withdrawn) -> None:
        is_awaited = job.recalled and job.state is State.SUBMITTING and not job.fault
        # With a new run id, a repeat of this report cannot move the job again.
        if is_awaited and report.run_id == job.request.description.run_id:
            self._change(job, self._with_manager(with_new_run(job)))

    def _on_staged(self, job: Job, report: Staged) -> None:
        if (report.state, report.restarts) != (job.state, job.restarts):
            return
        undelivered = job.state is State.FINISHING and report.fault is not None
        staged = replace(job, fault=job.fault or report.fault, undelivered=undelivered)
        if job.state is State.PREPARING and not report.fault:
            self._change(job, _without_earlier_files(staged), State.READY)
        elif job.state in (State.PREPARING, State.FINISHING):
            self._change(job, staged, staged.end_state)

    def _on_status(self, job: Job, report: Reported) -> None:
        known, status = job.status, report.status
        status = replace(
            status,
            batch_id=status.batch_id or known.batch_id,
            requirements=status.requirements or known.requirements,
            host=status.host or known.host,
            executions=status.executions or known.executions,
        )
        if status.outcome:
            # A job that exited before a cancel reached it keeps its exit code, and is not called cancelled.
            fault = (job.fault or status.outcome.fault) if status.outcome.fault else None
            ended, state = replace(job, status=status, fault=fault), State.FINISHING
            if job.fault:  # The gateway was ending it, so it is not tried again.
                ended = replace(ended, retried=job.request.retries)
            if job.array_id:
                ended = tasks.with_platform(ended)
            if report.staged_out and not job.paused:
                ended, state = ended.stepped(state, self._now()), ended.end_state
            self._change(job, ended, state)
        elif status.state in BATCH and status != known:
            # A task may be held together with its whole array.
            on_hold = job.on_hold or bool(job.array_id and status.held_by is Holder.OWNER)
            self._change(
                job, replace(job, status=status, on_hold=on_hold), None if status.state is job.state else status.state
            )

    # The one way that a job changes.

    def _change(self, old: Job, job: Job, state: State | None = None) -> Job:
        """Save `job` in place of `old`, moved to `state` and then on through any states that need no waiting."""
        if not self._store.is_latest(old):
            raise RuntimeError(f"an outdated record of the job {old.id} was about to be saved")
        now = self._now()
        job = self._stepped(job, state, now)
        if job.has_ended and not old.has_ended:
            job = tasks.with_unrecorded_tasks_ended(job)
            self._store.put_usage(job)
            self._store.once_saved(partial(_audit_end, job))
            if is_retried(job) and job.array_id:
                return self._return_to_array(old, replace(job, retried=job.retried + 1))
            if is_retried(job):
                retry = replace(afresh(job), restarts=job.restarts + 1, retried=job.retried + 1, undelivered=False)
                job = self._stepped(retry, State.PREPARING, now)
        # The owner's hold is over when the job ends, or when anyone releases it in the batch system.
        if job.on_hold and (job.has_ended or (old.state is State.HELD and job.state is not State.HELD)):
            job = replace(job, on_hold=False)
        hold_changed = (job.on_hold, job.status.held_by) != (old.on_hold, old.status.held_by)
        if job.has_advanced_since(old) or hold_changed:
            owes_callback = job.has_ended and bool(job.callbacks) and not job.paused
            job = replace(self._with_deadline(job), announced=not owes_callback)
        self._store.put(job, lambda: self._follow_up(old, job))
        self.caps.note(job)
        if array := self._store.live.get(job.array_id or ""):
            self._put_codes(array, tasks.codes_with(array, job))
        # A job that leaves its manager makes room, and one that leaves its line may have kept smaller ones waiting.
        if job.state not in WITH_MANAGER and (old.state in WITH_MANAGER or old.state is State.READY):
            self.start_waiting_jobs()
        return job

    def _return_to_array(self, old: Job, task: Job) -> Job:
        """Drop a task's record, so that it starts when its array's hold and throttle allow."""
        array = self._store.live[array_id_of(task.id)]
        self._store.delete(task)
        self.caps.note(replace(task, state=State.CANCELLED))
        array = self._put_codes(array, tasks.codes_with_new(array, task))
        waiting = tasks.task_at(array, tasks.position_of(task.id, array) or 0)
        self._store.once_saved(partial(self._follow_up, old, waiting))
        self.start_waiting_jobs()
        return waiting

    def _put_codes(self, array: Job, codes: bytes) -> Job:
        """Keep an array's codes in step with a change of one of its tasks, in the same commit."""
        if codes != array.tasks:
            array = replace(array, tasks=codes)
            self._store.put_codes(array)
            self.caps.note(array)
        return array

    def _stepped(self, job: Job, state: State | None, now: float) -> Job:
        if state:
            job = job.stepped(state, now)
        while state := self._state_without_waiting(job):
            job = job.stepped(state, now)
            if state is State.SUBMITTING and job.is_with_manager:
                job = self._with_manager(job)
        return job

    def _with_manager(self, job: Job) -> Job:
        manager = self.choose_manager(job)
        if manager == job.manager and not job.recalled:
            return job
        return replace(job, manager=manager, recalled=False)

    def _state_without_waiting(self, job: Job) -> State | None:
        """Return the job's next state if there is nothing to do in its present one."""
        match job.state:
            # Before a job runs again, its agent must forget the first run.
            case State.PREPARING if not (job.request.needs_stage_in or job.restarts):
                return State.READY
            # The caps apply to an array's tasks, and not to the array.
            case State.READY if not job.on_hold and (job.tasks or self.caps.may_start(job)):
                return State.SUBMITTING
            case State.SUBMITTING if not job.is_with_manager:
                return State.QUEUED
            # The stage-out of a job that a ban has stopped would send the evidence away, and delete some of it.
            case State.FINISHING if job.fault and self.is_evidence(job):
                return job.end_state
            case State.FINISHING if not (job.request.needs_stage_out or job.paused):
                return job.end_state
        return None

    def _with_deadline(self, job: Job) -> Job:
        seconds = timeout(job, self._config)
        return replace(job, deadline=None if seconds is None else self._now() + seconds)

    def _follow_up(self, old: Job, job: Job) -> None:
        """Act on a change that has been saved: tell the agent, the log and the subscribers."""
        advanced = job.has_advanced_since(old) and job.state not in BATCH
        amended = _terms(job) != _terms(old)
        # An agent needs to know of a job's end only if it may be in the middle of a transfer.
        interrupted = job.has_ended and bool(job.fault) and old.state in (State.PREPARING, State.FINISHING)
        if interrupted or (job.needs_agent and (advanced or amended)):
            self._send_to_agent(job)
        self._agents.note_job(job)
        for subscriber in self._subscribers:
            subscriber(old, job)

    def _send_to_agent(self, job: Job) -> None:
        array = self._store.live.get(job.array_id or "")
        if array and array.is_in_scheduler and not self._agents.has_job(array):
            self._send_to_agent(array)
        # A job in the batch system has its proxy already, and there may be very many such jobs.
        proxy = None if job.state in BATCH else job.proxy
        request = tasks.request_for_manager(job)
        message = Advance(
            job.id,
            job.manager,
            request,
            job.state,
            job.restarts,
            job.paused,
            job.fault,
            job.ending,
            proxy,
            job.recalled,
        )
        self._agents.tell(job.account, message)


def _terms(job: Job) -> tuple[object, ...]:
    """Return what an agent must know of a job beside its state."""
    return job.fault, job.request, job.paused, job.recalled


def _without_earlier_files(job: Job) -> Job:
    """Record that the files of earlier jobs have been copied, so that those jobs may go."""
    if not job.request.staging.earlier:
        return job
    return replace(job, request=replace(job.request, staging=replace(job.request.staging, earlier=())))


def _audit_end(job: Job) -> None:
    outcome, fault = job.outcome, job.fault
    audit(
        "job.ended",
        job=job.id,
        identity=job.owner,
        account=job.account,
        vo=job.vo,
        queue=job.queue,
        state=job.state,
        exit_code=outcome.exit_code,
        cause=fault and fault.cause,
        reason=fault and fault.message,
        host=job.status.host,
        batch_id=job.status.batch_id,
        schedd=job.schedd,
        wall_seconds=outcome.wall_time,
        cpu_seconds=outcome.cpu_time,
        cores=outcome.cores,
        memory_mib=outcome.memory,
    )
