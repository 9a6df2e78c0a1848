"""ARC's job calls. Each POST replies 201, and the real result is in each job's record."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import msgspec

from gateway.model.documents import Language, Order
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import audit_refusal
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.actions import Actions
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.job_info import DIAGNOSTIC_FILES, activity, arc_state
from gateway.server.rest.arc.wire import Record
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Call, status_of
from gateway.server.rest.submissions import RestSubmissions, SubmitOptions
from jobmanagers.faults import Cause, Fault, JobError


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
            await _send(call, wire.as_async([_failure(None, error.fault)]))
            return
        self.submissions.check_size(len(jobs) * query.instances)
        if len(body) * query.instances > call.max_bytes:
            raise JobError(Cause.LIMIT, f"the instances together are longer than the limit of {call.max_bytes} bytes")

        async def submit(number: int) -> Record:
            job_key = f"{key}\n{number}" if key else None
            options = SubmitOptions(job_key, queue=query.queue, delegation=query.delegation_id)
            try:
                job = await self.submissions.submit(call.caller, jobs[number // query.instances], options)
            except JobError as error:
                audit_refusal(call.caller, error.fault)
                raise
            return _success(HTTPStatus.CREATED, job) | {"state": arc_state(job)}

        results = self.bulk.map(range(len(jobs) * query.instances), submit)
        await _send(call, (_failure(None, item) if isinstance(item, Fault) else item async for _, item in results))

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
        await _send(call, _records(results, HTTPStatus.ACCEPTED, lambda _: {}))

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
        await _send(call, _records(self.bulk.look_up(call.caller.identity, job_ids), HTTPStatus.OK, fields))

    async def _job_ids(self, call: Call) -> Sequence[str]:
        """Return the job ids in the request's body."""
        body = await call.body()
        return await self.reader.read(len(body), lambda: wire.job_ids(body))


async def _send(call: Call, records: AsyncIterator[Record]) -> None:
    await wire.send_records(call, HTTPStatus.CREATED, "job", records)


async def _records(
    found: AsyncIterator[Found], status: HTTPStatus, fields: Callable[[Job], Record]
) -> AsyncIterator[Record]:
    """Yield ARC's record for each job, or for its fault."""
    async for id, job in found:
        yield _failure(id, job) if isinstance(job, Fault) else {**_success(status, job), **fields(job)}


def _success(status: HTTPStatus, job: Job) -> dict[str, wire.Value]:
    return {"status-code": status.value, "reason": status.phrase, "id": job.id}


def _failure(id: str | None, fault: Fault) -> Record:
    # HTCondor needs a state in every record.
    return {"status-code": status_of(fault).value, "reason": fault.message, "id": id, "state": "None"}
