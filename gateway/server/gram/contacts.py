"""Job contacts: the URLs at which GRAM clients query and control their jobs.

A client expects the server there to have the client's own identity. So each identity with jobs has a port that presents
its proxy. A client that finds the port closed assumes that its job is DONE. So the port stays the same across restarts,
and stays open while the store has any job of that identity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IProtocolFactory
from twisted.logger import Logger

from gateway.launcher.link import Launcher
from gateway.model.ids import contact_path
from gateway.net.tls import TlsContext
from gateway.security.proxies import Credential
from gateway.server.jobs.database import Database
from gateway.server.jobs.store import JobStore
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Lock
from jobmanagers.faults import JobError

log = Logger()


@dataclass
class _Contact:
    """One identity's port, and the proxy that it presents."""

    port: int
    proxy: Credential
    tls_context: TlsContext
    listener: Any = None  # None while another program has the port
    used: bool = True  # since the last call of `tidy`


class Contacts(AsyncService):
    """Opens, stores and closes the port of each identity."""

    def __init__(
        self,
        hostname: str,
        database: Database,
        launcher: Launcher,
        serve: Callable[[str, TlsContext], IProtocolFactory],
    ) -> None:
        """`serve` returns the protocol factory for an identity's port."""
        self._hostname = hostname
        self._database = database
        self._launcher = launcher
        self._serve = serve
        self._contacts: dict[str, _Contact] = {}
        self._lock = Lock()

    async def start(self) -> None:
        for owner, port, pem in await self._database.read("SELECT owner, port, proxy FROM contacts"):
            with self._database.setting_aside("contacts", "owner", owner):
                proxy = Credential.from_pem(str(pem).encode())
                self._contacts[owner] = _Contact(int(port), proxy, TlsContext(proxy))
        await self._reopen_ports()

    async def stop(self) -> None:
        for contact in list(self._contacts.values()):
            if contact.listener:
                await maybeDeferred(contact.listener.stopListening)

    def url(self, owner: str, job_id: str) -> str:
        return f"https://{self._hostname}:{self._contacts[owner].port}{contact_path(job_id)}"

    def tls_context(self, owner: str) -> TlsContext:
        return self._contacts[owner].tls_context

    async def open(self, owner: str, proxy: Credential) -> None:
        """Open the identity's port if necessary, and present this proxy there unless the current one is better."""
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

    async def tidy(self, store: JobStore) -> None:
        """Close the ports of identities that have no jobs and are idle, and retry the ports that would not open."""
        async with self._lock:
            for owner, contact in list(self._contacts.items()):
                if not await store.has_jobs(owner) and not contact.used:
                    del self._contacts[owner]
                    self._database.write(("contact", owner), "DELETE FROM contacts WHERE owner = ?", owner)
                    if contact.listener:
                        await self._launcher.close(contact.listener)
                contact.used = False
            await self._reopen_ports()

    async def _reopen_ports(self) -> None:
        for owner, contact in self._contacts.items():
            try:
                if contact.listener is None:
                    await self._listen(owner, contact, contact.port)
            except JobError as error:
                log.error("The job contacts of {owner} cannot be served: {error}", owner=owner, error=error)

    async def _listen_anywhere(self, owner: str, contact: _Contact) -> None:
        """Listen on the contact's own port, or on any free one if that fails, and save the contact."""
        try:
            await self._listen(owner, contact, contact.port)
        except JobError:
            await self._listen(owner, contact, 0)
        self._contacts[owner] = contact
        self._save(owner, contact)

    async def _listen(self, owner: str, contact: _Contact, port: int) -> None:
        contact.listener = await self._launcher.listen(port, self._serve(owner, contact.tls_context))
        contact.port = contact.listener.getHost().port

    def _save(self, owner: str, contact: _Contact) -> None:
        row = owner, contact.port, contact.proxy.pem
        self._database.write(("contact", owner), "INSERT OR REPLACE INTO contacts VALUES (?, ?, ?)", *row)
