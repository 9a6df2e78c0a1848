"""Job contacts. A client expects its own identity there, so each identity with jobs has a port that shows its proxy.

A client that finds the port closed takes its job for DONE. So the port stays the same over restarts, and stays open for
as long as any of the identity's jobs is remembered.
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
    port: int
    proxy: Credential
    tls_context: TlsContext
    listener: Any = None  # None while another program has the port
    used: bool = True  # since the last look for idle ones


class Contacts(AsyncService):
    def __init__(
        self,
        hostname: str,
        database: Database,
        launcher: Launcher,
        serve: Callable[[str, TlsContext], IProtocolFactory],
    ) -> None:
        """`serve` gives what answers on an identity's port."""
        self._hostname = hostname
        self._database = database
        self._launcher = launcher
        self._serve = serve
        self._contacts: dict[str, _Contact] = {}
        self._turn = Lock()

    async def start(self) -> None:
        for owner, port, pem in await self._database.read("SELECT owner, port, proxy FROM contacts"):
            proxy = Credential.from_pem(pem.encode())
            self._contacts[owner] = _Contact(port, proxy, TlsContext(proxy))
        await self._listen_again()

    async def stop(self) -> None:
        for contact in self._contacts.values():
            if contact.listener:
                await maybeDeferred(contact.listener.stopListening)

    def url(self, owner: str, job_id: str) -> str:
        return f"https://{self._hostname}:{self._contacts[owner].port}{contact_path(job_id)}"

    def tls_context(self, owner: str) -> TlsContext:
        return self._contacts[owner].tls_context

    async def open(self, owner: str, proxy: Credential) -> None:
        """Has the identity's port show this proxy, unless the one that it shows is better."""
        contact = self._contacts.get(owner)
        if contact is None or contact.listener is None:
            async with self._turn:
                contact = self._contacts.get(owner) or _Contact(0, proxy, TlsContext(proxy))
                if contact.listener is None:
                    await self._listen_anywhere(owner, contact)
        contact.used = True
        # The person's own certificate is the last. A new one may mean that the old was revoked.
        if proxy.expires > contact.proxy.expires or proxy.chain[-1] != contact.proxy.chain[-1]:
            contact.proxy = proxy
            contact.tls_context.present(proxy)
            self._save(owner, contact)

    async def tidy(self, store: JobStore) -> None:
        async with self._turn:
            for owner, contact in list(self._contacts.items()):
                if not await store.has_jobs(owner) and not contact.used:
                    del self._contacts[owner]
                    self._database.write(("contact", owner), "DELETE FROM contacts WHERE owner = ?", owner)
                    if contact.listener:
                        await self._launcher.close(contact.listener)
                contact.used = False
            await self._listen_again()

    async def _listen_again(self) -> None:
        for owner, contact in self._contacts.items():
            try:
                contact.listener = contact.listener or await self._listen(owner, contact, contact.port)
            except JobError as error:
                log.error("The job contacts of {owner} cannot be served: {error}", owner=owner, error=error)

    async def _listen_anywhere(self, owner: str, contact: _Contact) -> None:
        try:
            contact.listener = await self._listen(owner, contact, contact.port)
        except JobError:
            contact.listener = await self._listen(owner, contact, 0)
        contact.port = contact.listener.getHost().port
        self._contacts[owner] = contact
        self._save(owner, contact)

    async def _listen(self, owner: str, contact: _Contact, port: int) -> Any:
        return await self._launcher.listen(port, self._serve(owner, contact.tls_context))

    def _save(self, owner: str, contact: _Contact) -> None:
        row = owner, contact.port, contact.proxy.pem
        self._database.write(("contact", owner), "INSERT OR REPLACE INTO contacts VALUES (?, ?, ?)", *row)
