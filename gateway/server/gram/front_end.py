"""The parts of the GRAM door, put together."""

from functools import partial

from twisted.internet.interfaces import IProtocolFactory

from gateway.net.tls import TlsContext
from gateway.server.gram.callbacks import Callbacks
from gateway.server.gram.contacts import Contacts
from gateway.server.gram.conversation import gram_server
from gateway.server.gram.gatekeeper import Gatekeeper
from gateway.server.gram.gsi import TokenTLS
from gateway.server.gram.queries import Queries
from gateway.server.gram.requests import RequestReader
from gateway.server.gram.submissions import GramSubmissions
from gateway.server.services import Core
from infoprovider.support.background import every
from infoprovider.support.reactor import Reactor

_TIDY_SECONDS = 600


async def open_gram_front_end(reactor: Reactor, core: Core) -> None:
    config, seconds = core.config, core.config.limits.request_seconds

    def serve_contact(owner: str, tls_context: TlsContext) -> IProtocolFactory:
        return core.connections.serve(gram_server(partial(queries.converse, owner), core.access, seconds), tls_context)

    contacts = Contacts(config.gateway.hostname, core.database, core.launcher, serve_contact)
    reader = RequestReader(config, lambda: core.host.subject, contacts.url)
    queries: Queries = Queries(core, contacts, reader)
    await contacts.load()
    Callbacks(reactor, core, contacts).start()
    every(reactor, _TIDY_SECONDS, partial(contacts.tidy, core.store))

    gatekeeper = Gatekeeper(config, core.access, core.delegations, GramSubmissions(core, contacts, reader))
    factory = gram_server(gatekeeper.converse, core.access, seconds, gatekeeper.hear_out)
    await core.launcher.listen(
        config.gateway.gram_port, core.connections.serve(factory, core.host.tls_context, TokenTLS)
    )
