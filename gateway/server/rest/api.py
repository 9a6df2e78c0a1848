"""gridgate's own API for jobs, under `/api`."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec

from gateway.model.documents import (
    MAX_WAIT_SECONDS,
    JobList,
    JobRecord,
    NewJob,
    Order,
    Query,
    Result,
    Selection,
    Submission,
    TaskList,
    Until,
)
from gateway.server.jobs import task_codes, tasks
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import JobMayExist, audit_refusal
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore, Wanted
from gateway.server.rest.actions import Actions
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.router import Call, problem
from gateway.server.rest.submissions import RestSubmissions
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.states import ENDED, State


class Listing(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=0)] = 100
    prefix: str = ""
    unfinished: bool = False
    name: Annotated[str, msgspec.Meta(max_length=1024)] | None = None
    state: str = ""


class TaskWaiting(msgspec.Struct):
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0
    ended: int | None = None


class Waiting(msgspec.Struct):
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0
    seen: State | None = None


@dataclass(frozen=True)
class Api:
    """The handlers of the API's job routes. The route table says what each one does."""

    store: JobStore
    job_control: JobControl
    database: Database
    bulk: Bulk
    submissions: RestSubmissions
    actions: Actions

    async def submit(self, call: Call) -> None:
        async def submit_one(new: NewJob) -> Result:
            try:
                description, *others = await self.submissions.split(new.description.encode(), new.language, limit=1)
                if others:
                    raise JobError(Cause.SYNTAX, "a description here is of one job; list each job by itself")
                job = await self.submissions.submit(call.caller, description, new)
            except JobError as error:
                audit_refusal(call.caller, error.fault)
                return Result(error=problem(error.fault), definite=not isinstance(error, JobMayExist))
            return Result(job.id, self.record(job))

        jobs = (await call.document(Submission)).jobs
        self.submissions.check_size(len(jobs))
        await call.answer_list("results", (result async for _, result in self.bulk.map(jobs, submit_one)))

    async def list(self, call: Call) -> None:
        options, owner = call.options(Listing), call.caller.identity
        limit = min(options.limit, self.bulk.max_ids)
        newest, total = await self.store.ids(owner, Wanted(options.prefix, _states(options), options.name), limit)
        jobs = [self.record(job) async for _, job in self.bulk.look_up(owner, newest) if isinstance(job, Job)]
        call.answer(JobList(jobs, total))

    async def show(self, call: Call) -> None:
        options = call.options(Waiting)

        def is_over(job: Job) -> bool:
            return job.state is not options.seen if options.seen else job.has_ended

        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        job = await self._wait(call, job, is_over, options.wait)
        call.answer(self.record(job, await self.job_control.explainer.why(job)))

    async def tasks(self, call: Call) -> None:
        options = call.options(TaskWaiting)

        def is_over(array: Job) -> bool:
            ended = len(array.tasks) - task_codes.count(array.tasks, task_codes.UNFINISHED)
            return array.has_ended or options.ended not in (None, ended)

        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        if not job.tasks:
            raise JobError(Cause.BAD_VALUE, f"the job {job.id} is not an array")
        job = await self._wait(call, job, is_over, options.wait)
        by_state = task_codes.codes_by_state(on_hold=job.on_hold)
        numbers = {state: tasks.numbers_with(job, codes) for state, codes in by_state.items()}
        call.answer(TaskList(self.record(job), numbers))

    async def status(self, call: Call) -> None:
        query, owner = await call.document(Query), call.caller.identity
        self.bulk.check_size(query.ids)
        if seconds := min(query.wait, MAX_WAIT_SECONDS):
            any_one = query.until is Until.ANY_ENDED
            await call.exchange.long_poll(self.job_control.await_ends(owner, query.ids, seconds, any_one=any_one))
        await self._send_results(call, self.bulk.look_up(owner, query.ids))

    async def act(self, order: Order, call: Call) -> None:
        selection = await call.document(Selection)
        await self._send_results(call, self.actions.apply(order, call.caller, selection.ids, selection.delegation))

    async def _wait(self, call: Call, job: Job, is_over: Callable[[Job], bool], seconds: float) -> Job:
        """Return the job's saved record once `is_over` is true of it, the time is up, or the server is stopping."""
        waiting = self.job_control.wait(job, is_over, min(seconds, MAX_WAIT_SECONDS))
        job = await call.exchange.long_poll(waiting) or await self.job_control.find(job.id, job.owner)
        await self.database.settled()
        return job

    async def _send_results(self, call: Call, found: AsyncIterator[Found]) -> None:
        results = (
            Result(id, error=problem(job)) if isinstance(job, Fault) else Result(id, self.record(job))
            async for id, job in found
        )
        await call.answer_list("results", results)

    def record(self, job: Job, why: str | None = None) -> JobRecord:
        """Return a job in the form that the API sends."""
        description, outcome, status = job.request.description, job.outcome, job.status
        return JobRecord(
            id=job.id,
            name=job.request.name,
            state=job.state,
            on_hold=job.on_hold,
            queue=job.queue,
            executable=description.executable,
            arguments=description.arguments,
            stdout=job.request.relative_name(description.stdout),
            stderr=job.request.relative_name(description.stderr),
            outputs=tuple(job.request.relative_name(path) or "" for path in job.request.staging.results),
            awaited=tuple(sorted(job.request.relative_name(path) or "" for path in job.awaited)),
            submitted_at=job.submitted_at,
            started_at=job.started_at,
            ended_at=job.ended_at,
            exit_code=outcome.exit_code,
            signal=outcome.signal,
            failure=problem(job.fault) if job.fault else None,
            wall_seconds=outcome.wall_time,
            max_wall_seconds=description.resources.wall_time,
            cpu_seconds=outcome.cpu_time,
            memory_mib=outcome.memory,
            host=status.host or None,
            batch_id=status.batch_id or None,
            schedd=job.schedd,
            requirements=status.requirements or None,
            stale=self.job_control.explainer.staleness(job) or None,
            why=why,
            fails_at=job.deadline if job.state is State.HELD else None,
            has_directory=job.request.has_session,
            expires_at=job.expires_at,
            has_expired=job.released,
            platform=None if job.tasks else tasks.platform_of(job),
            restarts=job.restarts,
            waits_for=job.waits_for,
            tasks=tasks.counts(job) if job.tasks else None,
            task=int(job.id.partition(".")[2]) if job.array_id else None,
        )


def _states(options: Listing) -> set[State]:
    """Return the states of the jobs to list."""
    names = [name.strip().lower() for name in options.state.split(",")] if options.state else list(State)
    for name in names:
        if name not in list(State):
            raise JobError(Cause.BAD_VALUE, f"there is no state {name[:40]!r}, only {', '.join(State)}", "state")
    return set(map(State, names)) - (ENDED if options.unfinished else set())
