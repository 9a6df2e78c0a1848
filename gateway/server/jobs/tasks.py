"""A task as a job. It is made from its array's record, and the store keeps only what is the task's own."""

from collections.abc import Callable, Mapping

import msgspec

from gateway.model.documents import TaskState
from gateway.model.request import JobRequest, Staging
from gateway.server.jobs import task_codes
from gateway.server.jobs.job import CredentialUse, Job
from gateway.server.jobs.traces import executions_of, head_node_platform
from infoprovider.support.values import replace
from jobmanagers.arrays import PLATFORM, TASK, Array, fill, split_task_id, task_id, write_numbers
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import CANCELLED, Outcome, Status
from jobmanagers.states import ENDED, WITH_MANAGER, State
from jobmanagers.tasks import filled, task_description, task_path, task_spool

_CODES = {
    State.HELD: task_codes.HELD,
    State.RUNNING: task_codes.RUNNING,
    State.SUSPENDED: task_codes.RUNNING,
    State.FINISHING: task_codes.RUNNING,
    State.DONE: task_codes.FAILED,  # with an exit code other than 0
    State.FAILED: task_codes.FAILED,
    State.CANCELLED: task_codes.CANCELLED,
}


class TaskRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is stored of a task. The fields after the first two are those of `Job`."""

    run_id: str
    came_with_array: bool
    state: State
    status: Status
    fault: Fault | None = None
    started_at: float | None = None
    ended_at: float | None = None
    deadline: float | None = None
    restarts: int = 0
    retried: int = 0
    on_hold: bool = False
    undelivered: bool = False
    unwanted: bool = False
    credentials: tuple[CredentialUse, ...] = ()
    manager: str = ""  # none means its array's


_OWN_FIELDS = TaskRecord.__struct_fields__[2:]


def record_of(task: Job) -> TaskRecord:
    if task.has_ended and not task.unwanted:
        task = replace(task, deadline=None)  # It is the array's.
    return TaskRecord(
        task.request.description.run_id,
        task.request.description.came_with_array,
        *(getattr(task, name) for name in _OWN_FIELDS),
    )


def array_of(job: Job) -> Array:
    """Return the tasks of a job that is known to be an array."""
    if job.request.description.array is None:
        raise ValueError(f"the job {job.id} is not an array")
    return job.request.description.array


def position_of(job_id: str, array: Job) -> int | None:
    """Return the position in the array of the task with this id, or None if the job has no such task."""
    named = split_task_id(job_id)
    return array_of(array).position(named[1]) if named and array.tasks else None


def codes_with(array: Job, task: Job) -> bytes:
    """Return the array's codes, with that of this task up to date."""
    code = task_codes.SUCCEEDED if task.has_succeeded else _CODES.get(task.state, task_codes.WAITING)
    if task.state is State.READY and task.on_hold:
        code = task_codes.PARKED
    position = position_of(task.id, array) or 0
    return task_codes.with_code(array.tasks, position, code.lower() if task.unwanted else code)


def codes_with_new(array: Job, task: Job) -> bytes:
    """Return the array's codes, with this task waiting for its turn again."""
    code = task_codes.code_at(task_codes.ANY_NEW, task.retried)
    return task_codes.with_code(array.tasks, position_of(task.id, array) or 0, code)


def with_unrecorded_tasks_ended(job: Job, wanted: bytes = task_codes.UNRECORDED) -> Job:
    """End an array's tasks that have no record: as cancelled if the array is, and otherwise as failed."""
    if not job.tasks:
        return job
    code = task_codes.CANCELLED if job.end_state is State.CANCELLED else task_codes.FAILED
    return replace(job, tasks=task_codes.recoded(job.tasks, wanted, code), goes_whole=False)


def task_at(array: Job, position: int, record: TaskRecord | None = None) -> Job:
    """Return one of the array's tasks. Without a record, its state is what follows from the array's."""
    code, values = task_codes.code_at(array.tasks, position), array_of(array).values(position)
    record = record or _implied_record(array, code)
    if array.runs_on_head_node:
        values[PLATFORM] = head_node_platform()
    own = {name: getattr(record, name) for name in _OWN_FIELDS}
    own["unwanted"] = record.unwanted or code.islower() or array.unwanted
    own["manager"] = record.manager or array.manager
    own["credentials"] = record.credentials or array.credentials
    if record.state in ENDED and not record.unwanted:
        own["deadline"] = array.expires_at
    task = replace(
        array,
        id=task_id(array.id, values[TASK]),
        request=_task_request(array.request, values, record),
        tasks=b"",
        goes_whole=False,
        # The array keeps the proxy, in a file that all its tasks use.
        proxy=None,
        delegation=None,
        uploaded=(),
        waits_for=(),
        **own,
    )
    return with_platform(task)


def lost_task(array: Job, position: int, now: float) -> Job:
    """Return a task whose record was damaged. It has ended as its code says, or else it now fails."""
    code, run_id = task_codes.code_at(array.tasks, position).upper(), array.request.description.run_id
    state, outcome = State.FAILED, Outcome(fault=Fault(Cause.LOST, "its record in the gateway's store was damaged"))
    if code == task_codes.SUCCEEDED:
        state, outcome = State.DONE, Outcome(0)
    elif code == task_codes.CANCELLED:
        state, outcome = State.CANCELLED, Outcome(fault=CANCELLED)
    status = Status(State.FINISHING, outcome=outcome)
    return task_at(array, position, TaskRecord(run_id, False, state, status, outcome.fault, ended_at=now))


def with_platform(task: Job) -> Job:
    """Once a task has run, fill in the platform that it ran on."""
    if not (task.status.outcome and (platform := platform_of(task))):
        return task
    values, request = {PLATFORM: platform}, task.request
    staging = _staging(request.staging, lambda path: fill(path, values))
    return replace(task, request=replace(request, description=filled(request.description, values), staging=staging))


def request_for_manager(job: Job) -> JobRequest:
    """Return the job's request. That of an array says which tasks its job manager must still deal with."""
    if not job.goes_whole:
        return job.request
    array = replace(
        array_of(job),
        expected=numbers_with(job, task_codes.IN_BATCH),
        cancelled=numbers_with(job, task_codes.ANY_CANCELLED),
    )
    return replace(job.request, description=replace(job.request.description, array=array))


def counts(array: Job) -> dict[TaskState, int]:
    by_state = task_codes.codes_by_state(on_hold=array.on_hold)
    return {state: task_codes.count(array.tasks, codes) for state, codes in by_state.items()}


def numbers_with(array: Job, codes: bytes) -> str:
    """Return the numbers of the tasks that have one of these codes, such as `1-3,7`."""
    numbers = array_of(array).numbers
    runs = (numbers[run] for run in task_codes.runs(array.tasks, codes))
    return ",".join(f"{run[0]}-{run[-1]}" if 1 < len(run) > run[-1] - run[0] else write_numbers(run) for run in runs)


def platform_of(job: Job) -> str | None:
    """Return the platform of the machine that last ran the job."""
    executions = executions_of(job)
    return (executions[-1].machine.platform or None) if executions else None


def _implied_record(array: Job, code: bytes) -> TaskRecord:
    run_id, status = array.request.description.run_id, Status(State.SUBMITTING)
    if code == task_codes.IN_BATCH and array.state in WITH_MANAGER:
        return TaskRecord(run_id, True, State.QUEUED, status, on_hold=array.on_hold)
    if code in task_codes.UNRECORDED:
        retried = max(task_codes.ANY_NEW.find(code), 0)
        restarts = array.restarts + retried
        return TaskRecord(run_id, False, State.READY, status, restarts=restarts, retried=retried, on_hold=array.on_hold)
    if code.upper() == task_codes.CANCELLED:
        return TaskRecord(run_id, False, State.CANCELLED, status, CANCELLED, ended_at=array.ended_at)
    fault = array.outcome.fault or array.fault
    if fault is None or fault.cause is Cause.TASKS_FAILED:
        fault = Fault(Cause.NEVER_STARTED, "its array failed before the task started")
    return TaskRecord(run_id, False, State.FAILED, status, fault, ended_at=array.ended_at)


def _task_request(array: JobRequest, values: Mapping[str, str], record: TaskRecord) -> JobRequest:
    template = array.description
    spool = task_spool(template.spool, values[TASK])
    description = task_description(template, values, came_with_array=record.came_with_array)
    own = Staging(deliver=array.staging.deliver, results=array.staging.results)
    staging = _staging(own, lambda path: fill(task_path(template, spool, path), values))
    return replace(array, description=replace(description, run_id=record.run_id), staging=staging, notes=())


def _staging(staging: Staging, changed: Callable[[str], str]) -> Staging:
    """Change each path and URL of a task's outputs."""
    deliver = tuple(
        replace(each, source=changed(each.source), destination=changed(each.destination)) for each in staging.deliver
    )
    return replace(staging, deliver=deliver, results=tuple(map(changed, staging.results)))
