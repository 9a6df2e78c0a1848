"""Job contacts: the URLs at which GRAM clients query and control their jobs.

A client expects the server there to have the client's own identity. So each identity with jobs has a port that presents
its proxy. A client that finds the port closed assumes that its job is DONE. So the port stays the same across restarts,
and stays open while the store has any job of that identity. Only if a new identity finds no port free is another
closed early, and never that of an identity with an unfinished job.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IProtocolFactory

from gateway.launcher.link import Launcher
from gateway.launcher.ports import max_contact_ports
from gateway.model.ids import contact_path
from gateway.net.tls import TlsContext
from gateway.security.proxies import Credential
from gateway.server.audit import audit
from gateway.server.health import Kind, Problem
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import FrontEnd
from gateway.server.jobs.store import JobStore
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError


@dataclass
class _Contact:
    """One identity's port, and the proxy that it presents."""

    port: int
    proxy: Credential
    tls_context: TlsContext
    listener: Any = None  # None while the port is not open for this identity
    used: bool = True  # since the last call of `tidy`


class Contacts(AsyncService):
    """Opens, stores and closes the port of each identity."""

    def __init__(
        self,
        hostname: str,
        database: Database,
        store: JobStore,
        launcher: Launcher,
        serve: Callable[[str, TlsContext], IProtocolFactory],
    ) -> None:
        """`serve` returns the protocol factory for an identity's port."""
        self._hostname = hostname
        self._database = database
        self._store = store
        self._launcher = launcher
        self._serve = serve
        self._contacts: dict[str, _Contact] = {}
        self._owners: dict[int, str] = {}  # of the open ports, the longest unused first
        self._requests: Counter[str] = Counter()  # in progress, by identity
        self._unserved: dict[str, str] = {}  # why the port of an identity with unfinished jobs is not open
        self._lock = Lock()

    async def start(self) -> None:
        for owner, port, pem in await self._database.read("SELECT owner, port, proxy FROM contacts ORDER BY rowid"):
            with self._database.setting_aside("contacts", "owner", owner):
                proxy = Credential.from_pem(str(pem).encode())
                self._contacts[owner] = _Contact(int(port), proxy, TlsContext(proxy))
        await self._reopen_ports()
        self._owners = dict(reversed(self._owners.items()))

    async def stop(self) -> None:
        for contact in list(self._contacts.values()):
            if contact.listener:
                await maybeDeferred(contact.listener.stopListening)

    def __contains__(self, owner: str) -> bool:
        """An identity has no contact once all its jobs are gone, or if the contact's record was damaged."""
        return owner in self._contacts

    def url(self, owner: str, job_id: str) -> str:
        return f"https://{self._hostname}:{self._contacts[owner].port}{contact_path(job_id)}"

    def tls_context(self, owner: str) -> TlsContext:
        return self._contacts[owner].tls_context

    def problems(self) -> Iterator[Problem]:
        if unserved := [f"{owner}: {why}" for owner, why in self._unserved.items() if self._has_live_jobs(owner)]:
            details = f"identities without their port: {len(unserved)}, such as {unserved[0]}"
            yield Problem(Kind.PORTS, "the contacts of some unfinished GRAM jobs are closed", details)

    @contextmanager
    def in_use(self, owner: str) -> Iterator[None]:
        """Keep the identity's port open during a request."""
        self._requests[owner] += 1
        try:
            yield
        finally:
            self._requests -= Counter([owner])
            self.note_use(owner)

    def note_use(self, owner: str) -> None:
        """Make the identity's port the last to be closed early."""
        if (contact := self._contacts.get(owner)) and contact.listener:
            self._owners[contact.port] = self._owners.pop(contact.port)

    async def open(self, owner: str, proxy: Credential) -> None:
        """Open the identity's port if necessary, and present this proxy there unless the current one is better.

        Call this within `in_use`. Raises `JobError` if no port can be had.
        """
        contact = self._contacts.get(owner)
        if contact is None or contact.listener is None:
            async with self._lock:
                contact = self._contacts.get(owner) or _Contact(0, proxy, TlsContext(proxy))
                if contact.listener is None:
                    await self._listen_anywhere(owner, contact)
        contact.used = True
        # The user's own certificate is the last in the chain. If it is new, the old one may have been revoked.
        if proxy.expires > contact.proxy.expires or proxy.chain[-1] != contact.proxy.chain[-1]:
            contact.proxy = proxy
            contact.tls_context.present(proxy)
            self._save(owner, contact)

    async def tidy(self) -> None:
        """Close the ports of identities that have no jobs and are idle, and retry the ports that would not open."""
        async with self._lock:
            for owner, contact in list(self._contacts.items()):
                if not (await self._store.has_jobs(owner) or contact.used or owner in self._requests):
                    del self._contacts[owner]
                    self._database.write(("contact", owner), "DELETE FROM contacts WHERE owner = ?", owner)
                    await self._close(contact)
                contact.used = False
            await self._reopen_ports()

    async def _reopen_ports(self) -> None:
        """Open the stored ports: first for unfinished jobs, and then the newest for as long as there is room."""
        busy = {job.owner for job in self._store.live.values() if job.front_end is FrontEnd.GRAM}
        self._unserved.clear()
        newest_first = list(self._contacts)[::-1]
        for owner in sorted(newest_first, key=lambda owner: owner not in busy):
            contact = self._contacts[owner]
            if contact.listener or (self._is_full and owner not in busy):
                continue
            try:
                await self._make_room()
                await self._listen(owner, contact, contact.port)
            except JobError as error:
                if owner in busy:
                    self._unserved[owner] = str(error)

    async def _listen_anywhere(self, owner: str, contact: _Contact) -> None:
        """Listen on the contact's own port, or on any free one if that fails, and save the contact."""
        await self._make_room()
        if contact.port:
            with suppress(JobError):
                await self._listen(owner, contact, contact.port)
        if contact.listener is None:
            try:
                await self._listen(owner, contact, 0)
            except JobError:
                if not await self._close_idle_port():
                    raise
                await self._listen(owner, contact, 0)
        self._save(owner, contact)

    @property
    def _is_full(self) -> bool:
        return len(self._owners) >= max_contact_ports()

    def _has_live_jobs(self, owner: str) -> bool:
        return owner in self._store.live_by_owner

    async def _make_room(self) -> None:
        """Raise `JobError` unless there is a descriptor for one more port, or one can be freed."""
        if self._is_full and not await self._close_idle_port():
            busy = f"{len(self._owners)} identities have unfinished GRAM jobs here"
            raise JobError(Cause.UNAVAILABLE, f"{busy}, which is all that the gateway's limit of open files allows")

    async def _close_idle_port(self) -> bool:
        """Close the longest unused port of an identity whose jobs have all ended. Return whether there was one."""
        for port, owner in self._owners.items():
            if not (self._has_live_jobs(owner) or owner in self._requests):
                audit("contact.closed", identity=owner, port=port)
                await self._close(self._contacts[owner])
                return True
        return False

    async def _listen(self, owner: str, contact: _Contact, port: int) -> None:
        if port in self._owners:
            raise JobError(Cause.UNAVAILABLE, f"another identity has the port {port} now")
        contact.listener = await self._launcher.listen(port, self._serve(owner, contact.tls_context))
        contact.port = contact.listener.getHost().port
        self._contacts[owner] = contact
        self._owners[contact.port] = owner
        self._unserved.pop(owner, None)

    async def _close(self, contact: _Contact) -> None:
        listener, contact.listener = contact.listener, None
        if listener:
            del self._owners[contact.port]
            await self._launcher.close(listener)

    def _save(self, owner: str, contact: _Contact) -> None:
        row = owner, contact.port, contact.proxy.pem
        self._database.write(("contact", owner), "INSERT OR REPLACE INTO contacts VALUES (?, ?, ?)", *row)
