"""Runs arrays: starts their tasks, and ends each array when all its tasks have ended.

An array reaches its job manager in one of two ways. If it *goes whole*, the batch system has all its tasks, and a task
gets a record when it is first reported to be more than queued. Otherwise the server keeps a few tasks waiting at a
time, each as a job of its own. Tasks that run again always go that way.
"""

from collections.abc import Sequence

from gateway.agent.messages import Reported, Staged, Withdrawn
from gateway.server.jobs import task_codes, tasks
from gateway.server.jobs.job import Job, wrong_state
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.restarts import NO_FILES
from gateway.server.jobs.store import JobStore
from infoprovider.formats import wording
from infoprovider.support.reactor import Clock
from infoprovider.support.services import AsyncService
from infoprovider.support.values import replace
from jobmanagers.arrays import PLATFORM, array_id_of, task_id
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import Status
from jobmanagers.states import BATCH, WITH_MANAGER, State

_MAX_WAITING = 250  # tasks of one array that wait as jobs of their own


class Arrays(AsyncService):
    def __init__(self, clock: Clock, store: JobStore, lifecycle: Lifecycle) -> None:
        self._clock = clock
        self._store = store
        self._lifecycle = lifecycle
        self._changed: set[str] = set()

    async def start(self) -> None:
        self._lifecycle.subscribe(lambda _, job: self._advance_soon(job))
        for job in self._store.live.values():
            self._advance_soon(job)

    def with_tasks(self, job: Job, *, can_go_whole: bool) -> Job:
        """Return a new array with the codes of its tasks, and with the way in which they reach the job manager."""
        array = tasks.array_of(job)
        # The server can apply a cap only to tasks that it starts itself. Tasks for different platforms are unalike.
        goes_whole = can_go_whole and not (self._lifecycle.caps.limits_running(job) or PLATFORM in array.variables)
        code = task_codes.IN_BATCH if goes_whole else task_codes.NEW
        return replace(job, tasks=code * len(array.numbers), goes_whole=goes_whole)

    def check_room(self, array: Job, limit: int) -> None:
        """Raise `JobError` if a new array would take its owner's unfinished arrays past this many tasks."""
        arrays = (self._store.live[array_id] for array_id in self._store.live_arrays)
        others = sum(len(each.tasks) for each in arrays if each.owner == array.owner)
        if others + len(array.tasks) > limit:
            cause = Cause.UNAVAILABLE if len(array.tasks) <= limit else Cause.LIMIT
            raise JobError(cause, f"your unfinished arrays may have {limit} tasks in all at this site", "array")

    def on_report(self, account: str, report: Reported | Staged | Withdrawn) -> None:
        """Take an agent's report on an array or on a task with no record. Pass any other to the life cycle."""
        array = self._store.live.get(array_id_of(report.job_id))
        if not isinstance(report, Reported) or array is None or not array.tasks or array.account != account:
            self._lifecycle.on_report(account, report)
        elif report.job_id == array.id:
            self._on_array_status(array, report.status)
        elif report.job_id in self._store.live or not array.goes_whole:
            self._lifecycle.on_report(account, report)
        elif report.status.outcome or report.status.executions or report.status.state in BATCH - {State.QUEUED}:
            position = tasks.position_of(report.job_id, array)
            if position is not None and array.tasks[position] in task_codes.IN_BATCH:
                self._store.introduce(replace(tasks.task_at(array, position), fault=array.fault, on_hold=False))
                self._lifecycle.on_report(account, report)

    def rerun(self, array: Job, amended: Job, only: str | None = None) -> Job:
        """Run an array's failed tasks again, or `only` the one with this id. `amended` has the caller's credentials."""
        failed = list(task_codes.positions(array.tasks, task_codes.FAILED))
        if only:
            failed = [position for position in failed if position == tasks.position_of(only, array)]
        if array.end_state is State.CANCELLED or (array.fault and not array.has_ended):
            raise wrong_state(replace(array, state=State.CANCELLED), "be restarted")
        if not failed:
            raise JobError(Cause.WRONG_STATE, f"{'the task has not' if only else 'no task has'} failed")
        if array.released or array.awaited or array.waits_for:
            raise JobError(Cause.WRONG_STATE, NO_FILES)
        amended = replace(amended, tasks=self._renewed(array, failed), restarts=array.restarts + 1, fault=None)
        return self._lifecycle.change_array(array, amended, State.PREPARING if array.has_ended else None)

    async def discard_task(self, task: Job) -> Job:
        """Clean one task. The array goes when all its tasks have been cleaned."""
        task = self._lifecycle.discard(task)
        array = await self._store.get(task.array_id or "")
        # The life cycle keeps the codes only of an array that has not ended.
        if array and task.has_ended and not array.unwanted:
            array = replace(array, tasks=tasks.codes_with(array, task))
            self._store.put_codes(array)
            if array.has_ended and task_codes.all_cleaned(array.tasks):
                self._lifecycle.discard(array)
        return task

    def _renewed(self, array: Job, positions: Sequence[int]) -> bytes:
        """Delete the records of these tasks, and return the codes with which they are new."""
        codes, numbers = bytearray(array.tasks), tasks.array_of(array).numbers
        for position in positions:
            self._store.delete_task(task_id(array.id, numbers[position]))
            codes[position : position + 1] = task_codes.NEW
        return bytes(codes)

    def _on_array_status(self, array: Job, status: Status) -> None:
        # When failed tasks run again, the end of the first run's whole array may still be reported.
        if array.state not in WITH_MANAGER or not array.goes_whole:
            return
        known = array.status
        changed = replace(
            array,
            status=replace(
                known,
                batch_id=status.batch_id[:100] or known.batch_id,
                requirements=status.requirements[: 1 << 16] or known.requirements,
                reason="",
            ),
        )
        if status.outcome and status.outcome.fault and status.outcome.fault.cause is Cause.UNSUPPORTED:
            codes = task_codes.recoded(array.tasks, task_codes.IN_BATCH, task_codes.NEW)
            changed = replace(changed, tasks=codes, goes_whole=False)
        elif status.outcome:
            changed = replace(changed, status=replace(changed.status, outcome=status.outcome))
            changed = tasks.with_unrecorded_tasks_ended(changed, task_codes.IN_BATCH)
        self._lifecycle.change_array(array, changed, State.QUEUED if array.state is State.SUBMITTING else None)

    def _advance_soon(self, job: Job) -> None:
        """Look at the job's array once, however many of its tasks have changed in one commit."""
        if array_id := job.id if job.tasks else job.array_id:
            if not self._changed:
                self._clock.callLater(0, self._advance_changed)
            self._changed.add(array_id)

    def _advance_changed(self) -> None:
        changed, self._changed = self._changed, set()
        for array_id in changed if self.running else ():
            array = self._store.live.get(array_id)
            if array and array.state in WITH_MANAGER:
                if array.fault:
                    self._cancel_tasks(array, array.fault)
                elif array.state in BATCH and not array.on_hold:
                    self._start_tasks(array)
                self._update_state(self._store.live[array_id])

    def _cancel_tasks(self, array: Job, fault: Fault) -> None:
        for live_id in list(self._store.live_tasks.get(array.id, ())):
            if (task := self._store.live.get(live_id)) and not task.fault:
                self._lifecycle.cancel(task, fault)

    def _start_tasks(self, array: Job) -> None:
        """Start new tasks, until enough are waiting or the throttle is reached."""
        room = _MAX_WAITING - task_codes.count(array.tasks, task_codes.WAITING + task_codes.HELD)
        if throttle := tasks.array_of(array).throttle:
            # The batch system uses the whole throttle for as long as it has tasks left.
            room = min(room, throttle - task_codes.count(array.tasks, task_codes.UNDER_WAY + task_codes.IN_BATCH))
        for _, position in zip(range(room), task_codes.positions(array.tasks, task_codes.ANY_NEW), strict=False):
            self._lifecycle.start_task(tasks.task_at(array, position))

    def _update_state(self, array: Job) -> None:
        """Give the array the state that follows from its tasks."""
        abandoned = task_codes.count(array.tasks, task_codes.ANY_NEW) if array.fault else 0
        if task_codes.count(array.tasks, task_codes.UNFINISHED) > abandoned:
            state = _state_while_unfinished(array)
            if array.state in BATCH and state is not array.state:
                self._lifecycle.change_array(array, array, state)
        elif array.goes_whole and task_codes.count(array.tasks, task_codes.ANY_CANCELLED):
            # The batch system may still have the cancelled tasks, so the array must first be removed from it.
            if not array.fault and (fault := _fault_of_tasks(array)):
                self._lifecycle.cancel(array, fault)
        else:
            ended = replace(array, fault=array.fault or _fault_of_tasks(array))
            ended = replace(ended, unwanted=array.unwanted or task_codes.all_cleaned(array.tasks))
            self._lifecycle.change_array(array, ended, State.FINISHING)


def _state_while_unfinished(array: Job) -> State:
    if array.on_hold:
        return State.HELD
    has_started = array.started_at or task_codes.count(array.tasks, task_codes.RUNNING + task_codes.SUCCEEDED)
    return State.RUNNING if has_started else State.QUEUED


def _fault_of_tasks(array: Job) -> Fault | None:
    """Return the fault of an array whose tasks have all ended, unless all have succeeded."""
    failed, cancelled = (
        task_codes.count(array.tasks, codes) for codes in (task_codes.ANY_FAILED, task_codes.ANY_CANCELLED)
    )
    parts = [f"{failed} failed"] if failed else []
    parts += [f"{cancelled} {'was' if cancelled == 1 else 'were'} cancelled"] if cancelled else []
    if not parts:
        return None
    return Fault(Cause.TASKS_FAILED, f"of its {wording.count(len(array.tasks), 'task')}, {' and '.join(parts)}")
