"""ARC's job calls. Each POST replies 201, and the real result is in each job's record."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import msgspec

from gateway.model.documents import Language, NewJob, Order
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import audit_refusal
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.actions import Actions
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.job_info import DIAGNOSTIC_FILES, activity, arc_state
from gateway.server.rest.arc.wire import Record
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Call, status_of
from gateway.server.rest.submissions import RestSubmissions
from jobmanagers.faults import Cause, Fault, JobError

Results = AsyncIterator[tuple[str | None, Job | Fault]]  # the id that the request named, if any, with its result


class StateFilter(msgspec.Struct):
    state: str = ""


class Submitting(msgspec.Struct):
    queue: str | None = None
    delegation_id: str | None = None
    instances: Annotated[int, msgspec.Meta(ge=1)] = 1
    language: Language | None = None


@dataclass(frozen=True)
class JobCalls:
    """The handlers of ARC's job routes. The route table says what each one does."""

    store: JobStore
    job_control: JobControl
    database: Database
    reader: Reader
    bulk: Bulk
    submissions: RestSubmissions
    actions: Actions

    async def list(self, call: Call) -> None:
        owner, wanted = call.caller.identity, set(call.options(StateFilter).state.upper().split(",")) - {""}
        ids, _ = await self.store.ids(owner)
        if wanted:
            found = self.bulk.look_up(owner, ids)
            ids = [id async for id, job in found if isinstance(job, Job) and arc_state(job) in wanted]
        await wire.send_records(call, HTTPStatus.OK, "job", wire.as_async({"id": id} for id in ids))

    async def new(self, call: Call) -> None:
        query, body, key = call.options(Submitting), await call.body(), call.exchange.header("Idempotency-Key")
        try:
            jobs = await self.submissions.split(body, query.language)
        except JobError as error:
            audit_refusal(call.caller, error.fault)
            await _send(call, wire.as_async([(None, error.fault)]), HTTPStatus.CREATED, _state)
            return
        self.submissions.check_size(len(jobs) * query.instances)
        if len(body) * query.instances > call.max_bytes:
            raise JobError(Cause.LIMIT, f"the instances together are longer than the limit of {call.max_bytes} bytes")

        async def submit(number: int) -> Job:
            description = jobs[number // query.instances]
            job_key = f"{key}\n{number}" if key else None
            options = NewJob(description.source, key=job_key, delegation=query.delegation_id)
            try:
                return await self.submissions.submit(call.caller, description, options, query.queue)
            except JobError as error:
                audit_refusal(call.caller, error.fault)
                raise

        results = self.bulk.map(range(len(jobs) * query.instances), submit)
        await _send(call, ((None, job) async for _, job in results), HTTPStatus.CREATED, _state)

    async def status(self, call: Call) -> None:
        await self._report(
            call, lambda job: {"state": arc_state(job), "stale": self.job_control.staleness(job) or None}
        )

    async def info(self, call: Call) -> None:
        await self._report(call, lambda job: {"info_document": activity(job, self.job_control.staleness(job))})

    async def delegations(self, call: Call) -> None:
        await self._report(call, lambda job: {"delegation_id": job.delegation})

    async def act(self, order: Order, call: Call) -> None:
        results = self.actions.apply(order, call.caller, await self._job_ids(call))
        await _send(call, results, HTTPStatus.ACCEPTED, lambda _: {})

    async def diagnose(self, call: Call) -> None:
        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        render = DIAGNOSTIC_FILES.get(call.parts["name"])
        if render is None:
            raise JobError(Cause.UNUSABLE_FILE, f"a job's diagnostic files are {', '.join(DIAGNOSTIC_FILES)}")
        await self.database.settled()
        call.exchange.reply(HTTPStatus.OK, render(job, await self.job_control.why(job)).encode())

    async def _report(self, call: Call, fields: Callable[[Job], Record]) -> None:
        """Reply with a record for each job that the request names. `fields` gives a record's content."""
        job_ids = await self._job_ids(call)
        self.bulk.check_size(job_ids)
        await _send(call, self.bulk.look_up(call.caller.identity, job_ids), HTTPStatus.OK, fields)

    async def _job_ids(self, call: Call) -> Sequence[str]:
        """Return the job ids in the request's body."""
        body = await call.body()
        return await self.reader.read(len(body), lambda: wire.job_ids(body))


def _state(job: Job) -> Record:
    return {"state": arc_state(job)}


async def _send(call: Call, results: Results, status: HTTPStatus, fields: Callable[[Job], Record]) -> None:
    """Reply with a record for each result. A job's record has `status` and `fields`; a fault's has its own status."""

    def record(id: str | None, job: Job | Fault) -> Record:
        if isinstance(job, Fault):
            # HTCondor needs a state in every record.
            return {"status-code": status_of(job).value, "reason": job.message, "id": id, "state": "None"}
        return {"status-code": status.value, "reason": status.phrase, "id": job.id, **fields(job)}

    await wire.send_records(call, HTTPStatus.CREATED, "job", (record(id, job) async for id, job in results))
