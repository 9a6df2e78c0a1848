"""The gatekeeper, which answers on the GRAM port."""

import re
from dataclasses import replace
from http import HTTPStatus

from gateway.config import Config
from gateway.net.stream import Stream
from gateway.security.access import Access
from gateway.security.delegation import Delegations, KeyOffer
from gateway.security.principal import Principal
from gateway.security.trust import Identity
from gateway.server.gram import gsi, wire
from gateway.server.gram.codes import Code, error_code
from gateway.server.gram.conversation import WORK_SECONDS, log_refusal
from gateway.server.gram.submissions import GramSubmissions, job_reply
from jobmanagers.faults import Cause, Fault, JobError


class Gatekeeper:
    """Authorises a caller, receives their proxy, and passes their request to the service that they name."""

    def __init__(self, config: Config, access: Access, delegations: Delegations, submissions: GramSubmissions) -> None:
        self._access = access
        self._delegations = delegations
        self._submissions = submissions
        self._config = config

    async def answer(self, stream: Stream, identity: Identity) -> bytes:
        """Read one request, and return the reply. Raises `JobError` if the caller is not authorised."""
        delegated = None
        if await gsi.will_delegate(stream):
            offer = await self._offer(identity)
            delegated = offer, await gsi.exchange(stream, offer)
        try:
            target, fields = await wire.read_request(stream)
        except wire.TooLarge as error:
            log_refusal(stream, error, identity)
            # For HTTP 400 the client would print that the server "failed to frame reply".
            return job_reply(Code.TOO_LARGE, fault=Fault(Cause.BAD_VALUE, f"the request is too long: {error}"))
        stream.set_timeout(WORK_SECONDS)
        service, _, account = target.removeprefix("ping").lstrip("/").partition("@")
        principal = self._check(identity)
        # Clients ping, and restart their jobs, before they ask about them or cancel them. That must need no lease.
        if account:
            caller = await self._access.admit(principal, account)
        else:
            caller = await self._access.admit_without_lease(principal)
        if (manager := self._manager_of(service)) is None:
            log_refusal(stream, f"there is no service {service[:80]!r}", identity)
            return wire.reply(status=HTTPStatus.NOT_FOUND)
        if target.startswith("ping"):
            return wire.reply()
        if fields.get("command") == b"version":
            return job_reply(Code.OK)
        try:
            proxy = await self._delegations.accept(*delegated, identity, self._access.trust) if delegated else None
            if proxy:
                self._access.check_delegated(proxy.chain)
        except JobError as error:
            log_refusal(stream, error, identity)
            return job_reply(error_code(error.fault), fault=error.fault)
        caller = replace(caller, address=stream.transport.getPeer().host)
        return await self._submissions.answer(caller, proxy, manager, fields)

    def _manager_of(self, service: str) -> str | None:
        """Return the job manager of a service. GRAM5's packages add -poll or -seg to its name."""
        if service == "jobmanager":
            return self._config.gateway.default_service
        named = re.fullmatch(r"jobmanager-(.+?)(-poll|-seg)?", service)
        return named[1] if named and named[1] in self._config.backends() else None

    async def discard_request(self, stream: Stream) -> None:
        """Read a refused caller's delegation and request. Globus treats an earlier refusal as a network fault."""
        if await gsi.will_delegate(stream):
            await gsi.exchange(stream, await self._delegations.decoy())
        await wire.read_message(stream)

    async def _offer(self, identity: Identity) -> KeyOffer:
        """Return the key for the caller's proxy.

        A client reads no refusal until it has delegated. One that will be refused gets a decoy, so that it cannot use
        up the real keys.
        """
        try:
            self._check(identity)
        except JobError:
            return await self._delegations.decoy()
        return await self._delegations.offer(identity)

    def _check(self, identity: Identity) -> Principal:
        """Return what the identity has proved. Raises `JobError` unless it may start jobs."""
        if identity.limited:
            raise JobError(Cause.NOT_AUTHORISED, "a limited proxy may not start jobs")
        principal = self._access.principal(identity)
        self._access.check(principal)
        return principal
