"""New jobs and restarts that arrive at the gatekeeper."""

import time
from dataclasses import replace

from gateway.config import Config
from gateway.languages.rsl import parser
from gateway.languages.rsl.request import restart_target
from gateway.languages.rsl.tree import Boolean, Specification
from gateway.security.access import Access, Caller
from gateway.security.proxies import Credential
from gateway.server.gram import wire
from gateway.server.gram.callbacks import registered
from gateway.server.gram.codes import Code, error_code, fault_fields
from gateway.server.gram.contacts import Contacts
from gateway.server.gram.requests import RequestReader
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.intake import Draft, Intake, audit_refusal
from gateway.server.jobs.job import Callback, CredentialUse, FrontEnd, Job
from gateway.server.jobs.permissions import local_addresses
from jobmanagers.faults import Cause, Fault, JobError

MIN_PROXY_SECONDS = 600


class GramSubmissions:
    """Reads GRAM's job requests, and passes them to `Intake`."""

    def __init__(
        self,
        config: Config,
        access: Access,
        intake: Intake,
        job_control: JobControl,
        contacts: Contacts,
        reader: RequestReader,
    ) -> None:
        self._config = config
        self._access = access
        self._intake = intake
        self._job_control = job_control
        self._contacts = contacts
        self._reader = reader

    async def answer(self, caller: Caller, proxy: Credential | None, service: str, fields: dict[str, bytes]) -> bytes:
        """Submit or restart a job, and return the reply. `service` is the name of the job manager."""
        if fields.get("protocol-version") != b"2":
            return job_reply(Code.BAD_PROTOCOL_VERSION)
        if proxy is None:
            return job_reply(Code.NO_PROXY)
        mask = fields.get("job-state-mask", b"0")
        if "rsl" not in fields or not mask.removeprefix(b"-").isdigit():
            raise wire.Malformed("a job request needs rsl and a job-state-mask")
        url = fields.get("callback-url", b"").decode(errors="replace")
        callback = Callback(url, int(mask[:20])) if url else None
        try:
            if proxy.expires < time.time() + MIN_PROXY_SECONDS:
                raise JobError(Cause.PROXY_EXPIRED, f"your proxy has less than {MIN_PROXY_SECONDS} s left")
            text = parser.decode(fields["rsl"])
            tree = parser.parse(text)
            with self._contacts.in_use(caller.identity):
                if job_id := restart_target(tree):
                    return await self._restart(caller, proxy, job_id, text, callback)
                return await self._submit(caller, proxy, service, text, tree, callback)
        except JobError as error:
            audit_refusal(caller, error.fault)
            return job_reply(error_code(error.fault), fault=error.fault)

    async def _submit(
        self, caller: Caller, proxy: Credential, service: str, text: str, tree: Specification, callback: Callback | None
    ) -> bytes:
        if isinstance(tree, Boolean) and not tree.terms:
            raise JobError(Cause.SYNTAX, "the request is empty")
        caller = await self._access.with_lease(caller)
        await self._contacts.open(caller.identity, proxy)

        async def get_proxy() -> str:
            return proxy.pem

        async def read(job_id: str) -> Draft:
            request = self._reader.read([tree], job_id, caller.identity, caller.account)
            callbacks = registered((), callback, local_addresses(caller, self._config))
            return Draft(request, FrontEnd.GRAM, get_proxy, manager=service, callbacks=callbacks)

        job = await self._intake.submit(caller, text, read)
        return job_reply(Code.DRY_RUN) if job.request.dry_run else self._accepted_reply(job)

    async def _restart(
        self, caller: Caller, proxy: Credential, job_id: str, text: str, callback: Callback | None
    ) -> bytes:
        try:
            job = await self._job_control.find(job_id, caller.identity)
        except JobError as error:
            return job_reply(Code.NO_JOB_TO_RESTART, fault=error.fault)
        use = CredentialUse.of(caller.principal, caller.address, "restart")
        self._job_control.note_credential(job, use)
        caller = await self._access.in_account(caller, job.account, job.principal)
        self._reader.amended(job, caller.account, text)  # A restart that is refused must not replace the proxy.
        await self._contacts.open(caller.identity, proxy)
        job = await self._job_control.renew(job_id, caller.identity, proxy.pem)
        restarted = replace(
            self._reader.amended(job, caller.account, text),
            # A two-phase job that was stopped or has ended sends no callbacks until its client commits again.
            paused=bool(job.request.two_phase) and (job.paused or job.has_ended),
            callbacks=registered(job.callbacks, callback, local_addresses(caller, self._config)),
        )
        await self._intake.restart(caller, use, job, restarted, rerun=False)
        return self._accepted_reply(job)

    def _accepted_reply(self, job: Job) -> bytes:
        code = Code.AWAITING_COMMIT if job.request.two_phase else Code.OK
        return job_reply(code, self._contacts.url(job.owner, job.id))


def job_reply(code: int, contact: str | None = None, fault: Fault | None = None) -> bytes:
    """Return the gatekeeper's reply to a job request."""
    return wire.reply({"status": int(code), "job-manager-url": contact}, {**fault_fields(fault), **wire.VERSION})
