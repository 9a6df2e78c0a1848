"""Our own calls about jobs, under `/api`."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec

from gateway.config import Config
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
    Until,
)
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.actions import Actions
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.router import Call, problem
from gateway.server.rest.submissions import Rejection, RestSubmissions, SubmitOptions, refused
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.states import State


class Listing(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=0)] = 100
    prefix: str = ""
    unfinished: bool = False


class Waiting(msgspec.Struct):
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0
    seen: State | None = None


class Api:
    def __init__(
        self,
        config: Config,
        store: JobStore,
        job_control: JobControl,
        database: Database,
        bulk: Bulk,
        submissions: RestSubmissions,
        actions: Actions,
    ) -> None:
        self._config = config
        self._store = store
        self._job_control = job_control
        self._database = database
        self._bulk = bulk
        self._submissions = submissions
        self._actions = actions

    async def submit(self, call: Call) -> None:
        async def submit_one(new: NewJob) -> Result:
            try:
                description, *others = await self._submissions.split(new.description.encode(), new.language, most=1)
                if others:
                    raise JobError(Cause.SYNTAX, "a description here is of one job; list each job by itself")
            except JobError as error:
                return self._submitted(refused(call.caller, error))
            terms = SubmitOptions(
                new.key, new.name, None, new.delegation, new.hold, new.uploads, new.executables, new.outputs
            )
            return self._submitted(await self._submissions.submit(call.caller, description, terms))

        jobs = (await call.document(Submission)).jobs
        self._submissions.check_size(len(jobs))
        await call.answer_list("results", (result async for _, result in self._bulk.each(jobs, submit_one)))

    async def list(self, call: Call) -> None:
        asked, owner = call.options(Listing), call.caller.identity
        most = min(asked.limit, self._config.limits.bulk_ids)
        newest, total = await self._store.ids(owner, asked.prefix, unfinished=asked.unfinished, most=most)
        jobs = [self._record(job) async for _, job in self._bulk.look_up(owner, newest) if isinstance(job, Job)]
        call.answer(JobList(jobs, total))

    async def show(self, call: Call) -> None:
        asked, job_control = call.options(Waiting), self._job_control

        def is_over(job: Job) -> bool:
            return job.state is not asked.seen if asked.seen else job.has_ended

        job = await job_control.find(call.parts["id"], call.caller.identity)
        job = await job_control.wait(job, is_over, min(asked.wait, MAX_WAIT_SECONDS))
        await self._database.settled()
        call.answer(self._record(job, await job_control.why(job)))

    async def status(self, call: Call) -> None:
        query, owner = await call.document(Query), call.caller.identity
        self._bulk.check_size(query.ids)
        if seconds := min(query.wait, MAX_WAIT_SECONDS):
            await self._job_control.await_ends(owner, query.ids, seconds, one_will_do=query.until is Until.ANY_ENDED)
        await self._answer(call, self._bulk.look_up(owner, query.ids))

    async def act(self, order: Order, call: Call) -> None:
        selection = await call.document(Selection)
        await self._answer(call, self._actions.apply(order, call.caller, selection.ids, selection.delegation))

    async def _answer(self, call: Call, found: AsyncIterator[Found]) -> None:
        results = (
            Result(id, error=problem(job)) if isinstance(job, Fault) else Result(id, self._record(job))
            async for id, job in found
        )
        await call.answer_list("results", results)

    def _submitted(self, job: Job | Rejection) -> Result:
        if isinstance(job, Rejection):
            return Result(error=problem(job.fault), definite=job.definite)
        return Result(job.id, self._record(job))

    def _record(self, job: Job, why: str | None = None) -> JobRecord:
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
            cpu_seconds=outcome.cpu_time,
            memory_mib=outcome.memory,
            host=status.host or None,
            batch_id=status.batch_id or None,
            requirements=status.requirements or None,
            stale=self._job_control.staleness(job) or None,
            why=why,
            fails_at=job.deadline if job.state is State.HELD else None,
            has_directory=job.request.has_session,
        )
