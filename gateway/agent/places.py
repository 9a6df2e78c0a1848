"""How much an agent does at one time, for all its jobs together. Other work waits, and no timeout runs meanwhile."""

from contextlib import AbstractAsyncContextManager

from gateway.model.request import JobRequest
from gateway.net.kept_connections import KeptConnections
from gateway.settings.storage import StorageSettings
from infoprovider.support.open_files import share_of_open_files
from infoprovider.support.shares import Shares

_CACHE_PROGRAMS = 8
_MAX_TERMINALS = 256
_MAX_IDLE_CONNECTIONS = 64


class Places:
    """Each kind of work has its own places, so that slow work of one kind holds up no other. Each takes two files."""

    def __init__(self) -> None:
        self.transfers, self.tools = Shares(0), Shares(0)
        self.terminals = Shares(min(_MAX_TERMINALS, share_of_open_files(1 / 32)))
        self.cache_programs = Shares(_CACHE_PROGRAMS)
        self.idle_connections = KeptConnections(min(_MAX_IDLE_CONNECTIONS, share_of_open_files(1 / 64)))

    def configure(self, settings: StorageSettings) -> None:
        self.transfers.places = min(settings.transfers_at_once, share_of_open_files(5 / 16))
        self.tools.places = min(settings.tools_at_once, share_of_open_files(1 / 32))


def place_for(request: JobRequest, shares: Shares) -> AbstractAsyncContextManager[None]:
    job, staging = request.description, request.staging
    identity = job.submitter.identity if job.submitter else ""
    return shares.place(identity, job.spool, len(staging.fetch) + len(staging.deliver))
