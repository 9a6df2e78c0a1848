"""The GRAM front end: the gatekeeper's port, the job contacts' ports, and callbacks to clients."""

from functools import partial

from twisted.internet.interfaces import IProtocolFactory

from gateway.config import Config
from gateway.launcher.link import Launcher
from gateway.net.stream import Stream
from gateway.net.tls import TlsContext
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.security.trust import Identity
from gateway.server.connections import Connections
from gateway.server.gram.callbacks import Callbacks
from gateway.server.gram.contacts import Contacts
from gateway.server.gram.conversation import gram_server
from gateway.server.gram.gatekeeper import Gatekeeper
from gateway.server.gram.gsi import TokenTLS
from gateway.server.gram.queries import Queries
from gateway.server.gram.requests import RequestReader
from gateway.server.gram.submissions import GramSubmissions
from gateway.server.health import Health
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from gateway.server.listener import Listener
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import Periodic, ServiceTree

_TIDY_SECONDS = 600


class GramFrontEnd(ServiceTree):
    """Connects the parts of the GRAM front end, and starts and stops them as one service."""

    def __init__(
        self,
        reactor: Reactor,
        config: Config,
        launcher: Launcher,
        connections: Connections,
        host: HostCredential,
        access: Access,
        delegations: Delegations,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        intake: Intake,
        job_control: JobControl,
        health: Health,
    ) -> None:
        seconds = config.limits.request_seconds

        async def answer_query(owner: str, stream: Stream, identity: Identity) -> bytes:
            with contacts.in_use(identity.subject):
                return await queries.answer(owner, stream, identity)

        def serve_contact(owner: str, tls_context: TlsContext) -> IProtocolFactory:
            return connections.serve(gram_server(partial(answer_query, owner), access, seconds), tls_context)

        contacts: Contacts = Contacts(config.gateway.hostname, database, store, launcher, serve_contact)
        lifecycle.subscribe(lambda _, job: contacts.note_use(job.owner))
        health.add(contacts.problems)
        reader = RequestReader(config, host, contacts)
        queries: Queries = Queries(access, delegations, database, job_control, lifecycle, contacts, reader)
        submissions = GramSubmissions(config, access, intake, job_control, contacts, reader)
        gatekeeper = Gatekeeper(config, access, delegations, submissions)
        factory = gram_server(gatekeeper.answer, access, seconds, gatekeeper.discard_request)
        super().__init__(
            contacts,
            Callbacks(reactor, access, store, lifecycle, contacts),
            Periodic(reactor, _TIDY_SECONDS, contacts.tidy),
            Listener(launcher, config.gateway.gram_port, connections.serve(factory, host.tls_context, TokenTLS)),
        )
