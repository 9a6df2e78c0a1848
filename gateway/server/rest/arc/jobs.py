"""ARC's job calls. Each POST replies 201, and the real result is in each job's record."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import msgspec

from gateway.model.documents import Language, NewJob, Order
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.intake import audit_refusal
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.actions import Actions
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.diagnostics import Diagnostics
from gateway.server.rest.arc.job_info import ACTIVITY, activity, arc_state
from gateway.server.rest.arc.wire import Record
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.delegations import DelegationStore
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Call, status_of
from gateway.server.rest.submissions import ArcOptions, RestSubmissions
from jobmanagers.faults import Cause, Fault, JobError

Results = AsyncIterator[tuple[str | None, Job | Fault]]  # the id that the request named, if any, with its result


class StateFilter(msgspec.Struct):
    state: str = ""


class Submitting(msgspec.Struct):
    queue: str | None = None
    delegation_id: str | None = None
    instances: Annotated[int, msgspec.Meta(ge=1)] = 1
    instances_min: Annotated[int, msgspec.Meta(ge=1)] | None = None
    language: Language | None = None


@dataclass(frozen=True)
class JobCalls:
    """The handlers of ARC's job routes. The route table says what each one does."""

    store: JobStore
    job_control: JobControl
    diagnostics: Diagnostics
    delegation_store: DelegationStore
    reader: Reader
    bulk: Bulk
    submissions: RestSubmissions
    actions: Actions

    async def list(self, call: Call) -> None:
        owner, wanted = call.caller.identity, set(call.options(StateFilter).state.upper().split(",")) - {""}
        ids, _ = await self.store.ids(owner)
        records: AsyncIterator[Record] = wire.as_async({"id": id} for id in ids)
        if wanted:
            jobs = (job async for _, job in self.bulk.look_up(owner, ids) if isinstance(job, Job))
            records = ({"id": job.id, **_state(job)} async for job in jobs if arc_state(job) in wanted)
        await wire.send_records(call, HTTPStatus.OK, "job", records)

    async def new(self, call: Call) -> None:
        query, body, key = call.options(Submitting), await call.body(), call.exchange.header("Idempotency-Key")
        try:
            jobs = await self.submissions.split(body, query.language)
        except JobError as error:
            audit_refusal(call.caller, error.fault)
            await _send(call, wire.as_async([(None, error.fault)]), HTTPStatus.CREATED, _state)
            return
        instances = self._instances(query, len(jobs), len(body), call.max_bytes)

        async def submit(number: int) -> Job:
            description = jobs[number // instances]
            job_key = f"{key}\n{number}" if key else None
            options = NewJob(description.source, key=job_key, delegation=query.delegation_id)
            try:
                return await self.submissions.submit(call.caller, description, options, ArcOptions(query.queue))
            except JobError as error:
                audit_refusal(call.caller, error.fault)
                raise

        results = self.bulk.map(range(len(jobs) * instances), submit)
        await _send(call, ((None, job) async for _, job in results), HTTPStatus.CREATED, _state)

    async def status(self, call: Call) -> None:
        await self._report(
            call, lambda job: {"state": arc_state(job), "stale": self.job_control.explainer.staleness(job) or None}
        )

    async def info(self, call: Call) -> None:
        def document(job: Job) -> Record:
            delegation = self.delegation_store.of(job.owner).get(job.delegation or "")
            expires = delegation.expires if delegation and not delegation.is_token else None
            return {"info_document": {ACTIVITY: activity(job, self.job_control.explainer.staleness(job), expires)}}

        await self._report(call, document)

    async def delegations(self, call: Call) -> None:
        await self._report(call, lambda job: {"delegation_id": job.delegation})

    async def act(self, order: Order, call: Call) -> None:
        results = self.actions.apply(order, call.caller, await self._job_ids(call))
        await _send(call, results, HTTPStatus.ACCEPTED, lambda _: {})

    async def diagnose(self, call: Call) -> None:
        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        call.exchange.reply(HTTPStatus.OK, await self.diagnostics.read(job, call.parts["name"]))

    def _instances(self, query: Submitting, jobs: int, size: int, max_bytes: int) -> int:
        """Return how many times to submit each job: as often as the limits allow, and at least `instances_min`."""
        fewest = query.instances_min or query.instances
        if fewest > query.instances:
            raise JobError(Cause.BAD_VALUE, "instances_min is more than instances")
        self.submissions.check_size(jobs * fewest)
        if size * fewest > max_bytes:
            raise JobError(Cause.LIMIT, f"the instances together are longer than the limit of {max_bytes} bytes")
        return min(query.instances, self.submissions.config.limits.bulk_submissions // jobs, max_bytes // max(size, 1))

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
            code = status_of(job)
            # DIRAC takes 400 for success. ARC answers 500 to a faulty description.
            if code is HTTPStatus.BAD_REQUEST:
                code = HTTPStatus.INTERNAL_SERVER_ERROR
            # HTCondor needs a state in every record.
            return {"status-code": code.value, "reason": job.message, "id": id, "state": "None"}
        return {"status-code": status.value, "reason": status.phrase, "id": job.id, **fields(job)}

    await wire.send_records(call, HTTPStatus.CREATED, "job", (record(id, job) async for id, job in results))
