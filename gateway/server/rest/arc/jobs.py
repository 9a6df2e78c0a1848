"""ARC's calls about jobs. Each POST answers 201, and the real result is in the record of each job."""

from collections.abc import AsyncIterator, Callable, Sequence
from http import HTTPStatus
from typing import Annotated

import msgspec

from gateway.config import Config
from gateway.model.documents import Language, Order
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.actions import Actions
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.job_info import DIAGNOSES, activity, arc_state
from gateway.server.rest.arc.wire import Record
from gateway.server.rest.bulk import Bulk, Found
from gateway.server.rest.reader import Reader
from gateway.server.rest.router import Call, status_of
from gateway.server.rest.submissions import Rejection, RestSubmissions, SubmitOptions, refused
from jobmanagers.faults import Cause, Fault, JobError


class StateFilter(msgspec.Struct):
    state: str = ""


class Submitting(msgspec.Struct):
    queue: str | None = None
    delegation_id: str | None = None
    instances: Annotated[int, msgspec.Meta(ge=1)] = 1
    language: Language | None = None


class JobCalls:
    def __init__(
        self,
        store: JobStore,
        config: Config,
        job_control: JobControl,
        database: Database,
        reader: Reader,
        bulk: Bulk,
        submissions: RestSubmissions,
        actions: Actions,
    ) -> None:
        self._store = store
        self._config = config
        self._job_control = job_control
        self._database = database
        self._reader = reader
        self._bulk = bulk
        self._submissions = submissions
        self._actions = actions

    async def list(self, call: Call) -> None:
        owner, wanted = call.caller.identity, set(call.options(StateFilter).state.upper().split(",")) - {""}
        ids, _ = await self._store.ids(owner)
        if wanted:
            found = self._bulk.look_up(owner, ids)
            ids = [id async for id, job in found if isinstance(job, Job) and arc_state(job) in wanted]
        await wire.send_records(call, HTTPStatus.OK, "job", wire.at_hand({"id": id} for id in ids))

    async def new(self, call: Call) -> None:
        asked, body, key = call.options(Submitting), await call.body(), call.exchange.header("Idempotency-Key")
        try:
            jobs = await self._submissions.split(body, asked.language, self._config.limits.bulk_submissions)
        except JobError as error:
            await _send(call, wire.at_hand([_failure(None, refused(call.caller, error).fault)]))
            return
        self._submissions.check_size(len(jobs) * asked.instances)
        if len(body) * asked.instances > call.most_bytes:
            raise JobError(Cause.LIMIT, f"the instances together are longer than the limit of {call.most_bytes} bytes")

        async def submit(number: int) -> Record:
            terms = SubmitOptions(
                f"{key}\n{number}" if key else None, queue=asked.queue, delegation=asked.delegation_id
            )
            job = await self._submissions.submit(call.caller, jobs[number // asked.instances], terms)
            if isinstance(job, Rejection):
                return _failure(None, job.fault)
            return _success(HTTPStatus.CREATED, job) | {"state": arc_state(job)}

        results = self._bulk.each(range(len(jobs) * asked.instances), submit)
        await _send(call, (_failure(None, each) if isinstance(each, Fault) else each async for _, each in results))

    async def status(self, call: Call) -> None:
        await self._tell(call, lambda job: {"state": arc_state(job), "stale": self._job_control.staleness(job) or None})

    async def info(self, call: Call) -> None:
        await self._tell(call, lambda job: {"info_document": activity(job, self._job_control.staleness(job))})

    async def delegations(self, call: Call) -> None:
        await self._tell(call, lambda job: {"delegation_id": job.delegation})

    async def act(self, order: Order, call: Call) -> None:
        results = self._actions.apply(order, call.caller, await self._named(call))
        await _send(call, _records(results, HTTPStatus.ACCEPTED, lambda _: {}))

    async def diagnose(self, call: Call) -> None:
        job = await self._job_control.find(call.parts["id"], call.caller.identity)
        if (diagnosis := DIAGNOSES.get(call.parts["name"])) is None:
            raise JobError(Cause.UNUSABLE_FILE, f"a job's diagnostic files are {', '.join(DIAGNOSES)}")
        await self._database.settled()
        call.exchange.reply(HTTPStatus.OK, diagnosis(job, await self._job_control.why(job)).encode())

    async def _tell(self, call: Call, facts: Callable[[Job], Record]) -> None:
        self._bulk.check_size(job_ids := await self._named(call))
        await _send(call, _records(self._bulk.look_up(call.caller.identity, job_ids), HTTPStatus.OK, facts))

    async def _named(self, call: Call) -> Sequence[str]:
        body = await call.body()
        return await self._reader.read(len(body), lambda: wire.job_ids(body))


async def _send(call: Call, records: AsyncIterator[Record]) -> None:
    await wire.send_records(call, HTTPStatus.CREATED, "job", records)


async def _records(
    found: AsyncIterator[Found], status: HTTPStatus, facts: Callable[[Job], Record]
) -> AsyncIterator[Record]:
    async for id, job in found:
        yield _failure(id, job) if isinstance(job, Fault) else {**_success(status, job), **facts(job)}


def _success(status: HTTPStatus, job: Job) -> dict[str, wire.Value]:
    return {"status-code": status.value, "reason": status.phrase, "id": job.id}


def _failure(id: str | None, fault: Fault) -> Record:
    # HTCondor needs a state in every record.
    return {"status-code": status_of(fault).value, "reason": fault.message, "id": id, "state": "None"}
