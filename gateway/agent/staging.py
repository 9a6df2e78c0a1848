"""A job's transfers, in the order and at the time that its owner expects them."""

import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from twisted.internet.defer import Deferred, FirstError, gatherResults
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from gateway.agent import workspace
from gateway.agent.globus_tools import GASS_CACHE, GlobusTools
from gateway.agent.inputs import record_input
from gateway.agent.messages import Advance
from gateway.agent.terminals import Terminals, is_for_terminal
from gateway.agent.transfers import FileMover
from gateway.model.request import STREAMS, JobRequest, Transfer
from gateway.security.trust import Trust
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import at_most
from jobmanagers.faults import Cause, JobError, using_file
from jobmanagers.states import State

AT_ONCE = 8  # transfers of one job
_TRUST_SECONDS = 60
_CANCELLED_SECONDS = 5  # that a cancelled job waits for its terminal
_RELAY_SECONDS = {"fork": 0.2, "condor": 2}


class Stager:
    def __init__(self, reactor: Reactor, read_trust: Callable[[], Trust], environment: dict[str, str]) -> None:
        self._reactor = reactor
        self._read_trust = read_trust
        self._environment = environment
        self._trust: tuple[float, Trust] | None = None
        self._terminals = Terminals(self._mover)

    def check(self, request: JobRequest) -> None:
        staging, mover = request.staging, self._mover(request)
        workspace.make_folder(os.path.dirname(request.description.spool))
        for transfer in (*staging.fetch, *staging.deliver):
            mover.check(transfer)
        if any(entry.tag for entry in staging.cache_entries):
            self._tools(request).require(GASS_CACHE, "keeping output for globus-job-get-output", "stdout")

    async def create_workspace(self, order: Advance) -> None:
        if order.state is State.FINISHING and order.request.has_session:
            # To make it again, while the home is away, would pass the job off as one with no results.
            with using_file("directory", order.request.description.directory):
                os.stat(order.request.description.directory)
        workspace.make(order.request, order.proxy)
        for entry in order.request.staging.cache_entries:
            if entry.tag:
                await self._tools(order.request).link_cache_entry(entry)

    async def fetch(self, order: Advance) -> None:
        staging = order.request.staging
        await _all(staging.fetch, self._mover(order.request).move)
        for path in staging.executables:
            with using_file("executable", path):
                os.chmod(path, 0o700)
        if order.request.has_session and staging.fetch:
            await deferToThread(_record_inputs, order.request)

    async def relay(self, order: Advance) -> None:
        """Sends output to its owner's terminal while the job runs, until it is cancelled."""
        if not any(map(is_for_terminal, order.request.staging.deliver)):
            return
        # If this fails, the owner may be back by the end of the job, when it is tried once more.
        with suppress(JobError):
            while True:
                await deferLater(self._reactor, _RELAY_SECONDS[order.manager])
                await self._terminals.catch_up(order)

    async def deliver(self, order: Advance) -> None:
        staging, mover = order.request.staging, self._mover(order.request)
        transfers = [transfer for transfer in staging.deliver if not is_for_terminal(transfer)]
        if order.fault:
            # Whatever a job that failed has left may help its owner, but nothing more is due.
            transfers = [transfer for transfer in transfers if os.path.exists(transfer.source)]
        if order.fault and order.fault.cause is Cause.CANCELLED:
            transfers = [transfer for transfer in transfers if transfer.attribute in STREAMS]
            await at_most(self._reactor, _CANCELLED_SECONDS, self._terminals.catch_up(order))
        else:
            await self._terminals.catch_up(order)
        await _all([transfer for transfer in transfers if transfer.attribute in STREAMS], mover.move)
        for entry in staging.cache_entries:
            # An entry that this job did not write may be an earlier job's.
            with suppress(JobError):
                await self._tools(order.request).link_cache_entry(entry)
        await _all([transfer for transfer in transfers if transfer.attribute not in STREAMS], mover.move)
        for path in staging.results:
            with using_file("the declared output", path):
                os.lstat(path)

    def _mover(self, request: JobRequest) -> FileMover:
        return FileMover(
            self._reactor, request.description, self._tools(request), self._current_trust, request.local_addresses
        )

    def _tools(self, request: JobRequest) -> GlobusTools:
        return GlobusTools(self._reactor, self._environment | dict(request.description.head_node_environment))

    def _current_trust(self) -> Trust:
        if self._trust is None or self._trust[0] < time.monotonic() - _TRUST_SECONDS:
            self._trust = time.monotonic(), self._read_trust()
        return self._trust[1]


def _record_inputs(request: JobRequest) -> None:
    """Mark the files that were fetched into the job's directory, so that they are not taken for results."""
    session = request.description.directory
    for transfer in request.staging.fetch:
        path = os.path.normpath(transfer.destination)
        if path.startswith(f"{session}/"):
            with using_file(transfer.attribute, path), open(path, "rb") as file:
                record_input(session, os.fsencode(os.path.relpath(path, session)), file.fileno())


async def _all(transfers: Iterable[Transfer], move: Callable[[Transfer], Awaitable[None]]) -> None:
    """Several at once, but in order for any one destination. The first failure stops the rest."""
    by_destination = defaultdict(list)
    for transfer in transfers:
        by_destination[transfer.destination].append(transfer)
    remaining = iter(by_destination.values())

    async def work() -> None:
        for group in remaining:
            for transfer in group:
                await move(transfer)

    workers = [Deferred.fromCoroutine(work()) for _ in range(min(AT_ONCE, len(by_destination)))]
    try:
        await gatherResults(workers, consumeErrors=True)
    except FirstError as error:
        for worker in workers:
            worker.cancel()
        error.subFailure.raiseException()
