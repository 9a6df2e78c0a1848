"""Job requests and restarts."""

import time

from gateway.audit import audit
from gateway.config import ManagerName
from gateway.gram import wire
from gateway.gram.callbacks import registered
from gateway.gram.codes import Code, error_code, fault_fields
from gateway.gram.contacts import Contacts
from gateway.gram.requests import RequestReader
from gateway.job_ids import job_id_in, new_job_id
from gateway.jobs.desk import Desk
from gateway.jobs.job import Callback
from gateway.rsl import parser
from gateway.rsl.attributes import Attributes, relations
from gateway.rsl.tree import Boolean, Specification
from gateway.security.access import Caller
from gateway.security.proxies import Credential
from jobmanagers.faults import Cause, Fault, JobError

LEAST_PROXY_SECONDS = 600


class Submissions:
    def __init__(self, desk: Desk, contacts: Contacts, reader: RequestReader) -> None:
        self._desk = desk
        self._contacts = contacts
        self._reader = reader

    async def answer(
        self, caller: Caller, proxy: Credential | None, service: ManagerName, fields: dict[str, bytes]
    ) -> bytes:
        if fields.get("protocol-version") != b"2":
            return _answer(Code.BAD_PROTOCOL_VERSION)
        if proxy is None:
            return _answer(Code.NO_PROXY)
        if "rsl" not in fields or not fields.get("job-state-mask", b"0").removeprefix(b"-").isdigit():
            raise wire.Malformed("a job request needs rsl and a job-state-mask")
        url = fields.get("callback-url", b"").decode(errors="replace")
        callback = Callback(url, int(fields.get("job-state-mask", b"0")[:20])) if url else None
        try:
            if proxy.expires < time.time() + LEAST_PROXY_SECONDS:
                raise JobError(Cause.PROXY_EXPIRED, f"your proxy has less than {LEAST_PROXY_SECONDS} s left")
            text = parser.decode(fields["rsl"])
            tree = parser.parse(text)
            if any(relation.key == "restart" for relation in relations(tree)):
                return await self._restart(caller, proxy, text, tree, callback)
            return await self._submit(caller, proxy, service, text, tree, callback)
        except JobError as error:
            audit("job.refused", identity=caller.identity, cause=error.fault.cause, reason=error.fault.message)
            return refusal(error.fault)

    async def _submit(
        self,
        caller: Caller,
        proxy: Credential,
        service: ManagerName,
        text: str,
        tree: Specification,
        callback: Callback | None,
    ) -> bytes:
        if isinstance(tree, Boolean) and not tree.terms:
            raise JobError(Cause.SYNTAX, "the request is empty")
        await self._contacts.open(caller.identity, proxy)
        job_id = new_job_id()
        request = self._reader.read([tree], job_id, caller.identity, caller.account)
        if request.username not in (None, caller.account.name):
            raise JobError(Cause.NOT_AUTHORISED, f"the job would run as {caller.account.name}, not {request.username}")
        callbacks = registered((), callback)
        routed = await self._desk.check(caller, request, service)
        if request.dry_run:
            return _answer(Code.DRY_RUN)
        await self._desk.submit(caller, job_id, routed, text, proxy=proxy.pem, callbacks=callbacks)
        return _answer(
            Code.AWAITING_COMMIT if request.two_phase else Code.OK, self._contacts.url(caller.identity, job_id)
        )

    async def _restart(
        self, caller: Caller, proxy: Credential, text: str, tree: Specification, callback: Callback | None
    ) -> bytes:
        named = Boolean("&", tuple(each for each in relations(tree) if each.key == "restart"), tree.place)
        given = Attributes(named, ["restart"])
        if not (job_id := job_id_in(given.text("restart") or "")):
            raise given.bad_value("restart", "must be a job contact")
        try:
            job = await self._desk.find(job_id, caller.identity)
        except JobError as error:
            return _answer(Code.NO_JOB_TO_RESTART, fault=error.fault)
        await self._contacts.open(caller.identity, proxy)
        job = await self._desk.renew(job.id, job.owner, proxy.pem)
        # A two-phase job stays silent until its client commits again, unless it was never stopped.
        paused = bool(job.request.two_phase) and (job.paused or job.has_ended)
        changes = self._reader.amended(job, caller.account, text)
        self._desk.restart(job, paused=paused, callbacks=registered(job.callbacks, callback), **changes)
        await self._desk.saved()
        return _answer(
            Code.AWAITING_COMMIT if job.request.two_phase else Code.OK, self._contacts.url(job.owner, job.id)
        )


def refusal(fault: Fault) -> bytes:
    return _answer(error_code(fault), fault=fault)


def too_large(error: wire.TooLarge) -> bytes:
    """For HTTP 400 the client would print that the server "failed to frame reply"."""
    return _answer(Code.TOO_LARGE, fault=Fault(Cause.BAD_VALUE, f"the request is too long: {error}"))


def _answer(code: int, contact: str | None = None, fault: Fault | None = None) -> bytes:
    return wire.body({"status": int(code), "job-manager-url": contact}, {**fault_fields(fault), **wire.VERSION})
