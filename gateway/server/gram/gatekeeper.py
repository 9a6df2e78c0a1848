"""The gatekeeper: who is calling, the proxy that they delegate, and which service they want."""

from dataclasses import replace
from http import HTTPStatus

from gateway.config import Config
from gateway.net.stream import Stream
from gateway.security.access import Access
from gateway.security.delegation import Delegations, KeyOffer
from gateway.security.trust import Identity
from gateway.server.gram import gsi, wire
from gateway.server.gram.conversation import WORK_SECONDS, refused
from gateway.server.gram.submissions import GramSubmissions, refusal, too_large
from jobmanagers.faults import Cause, JobError


class Gatekeeper:
    def __init__(self, config: Config, access: Access, delegations: Delegations, submissions: GramSubmissions) -> None:
        self._access = access
        self._delegations = delegations
        self._submissions = submissions
        self._services = {f"jobmanager-{name}": name for name in config.backends()}
        self._services["jobmanager"] = str(config.gateway.default_service)

    async def converse(self, stream: Stream, identity: Identity) -> bytes:
        # A client reads no refusal until it has delegated, but a stranger must not use up the keys.
        offer = await self._offer(identity) if await gsi.will_delegate(stream) else None
        delegated = offer and (offer, await gsi.exchange(stream, offer))
        try:
            target, fields = await wire.read_request(stream)
        except wire.TooLarge as error:
            refused(stream, error, identity)
            return wire.reply(too_large(error))
        stream.set_timeout(WORK_SECONDS)
        service, _, account = target.removeprefix("ping").lstrip("/").partition("@")
        try:
            self._check(identity)
            caller = await self._access.admit(identity, account or None)
        except JobError as error:
            refused(stream, error, identity)
            return wire.reply(status=HTTPStatus.FORBIDDEN)
        if service not in self._services:
            refused(stream, f"there is no service {service[:80]!r}", identity)
            return wire.reply(status=HTTPStatus.NOT_FOUND)
        if target.startswith("ping"):
            return wire.reply()
        if fields.get("command") == b"version":
            return wire.reply(wire.body({"status": 0}, wire.VERSION))
        try:
            proxy = await self._delegations.accept(*delegated, identity, self._access.trust) if delegated else None
        except JobError as error:
            refused(stream, error, identity)
            return wire.reply(refusal(error.fault))
        caller = replace(caller, address=stream.transport.getPeer().host)
        return wire.reply(await self._submissions.answer(caller, proxy, self._services[service], fields))

    async def hear_out(self, stream: Stream) -> None:
        """Globus takes a refusal that comes any sooner for a fault of the network."""
        if await gsi.will_delegate(stream):
            await gsi.exchange(stream, await self._delegations.decoy())
        await wire.read_message(stream)

    async def _offer(self, identity: Identity) -> KeyOffer:
        try:
            self._check(identity)
        except JobError:
            return await self._delegations.decoy()
        return await self._delegations.offer(identity)

    def _check(self, identity: Identity) -> None:
        if identity.limited:
            raise JobError(Cause.NOT_AUTHORISED, "a limited proxy may not start jobs")
        self._access.check(identity)
