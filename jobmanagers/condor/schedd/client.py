"""The agent's end of the child process that talks to the schedd."""

import os

from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.worker import Worker, WorkerError
from jobmanagers.batch.system import SchedulerNotFound, SchedulerUnreachable
from jobmanagers.condor.schedd import worker
from jobmanagers.condor.schedd.requests import WORKER, Addressed, AnyRequest, Reply


class Schedd(AsyncService):
    def __init__(self, reactor: Reactor, timeout: float) -> None:
        self.address_file = ""  # none for the default schedd
        self._worker: Worker[Reply] = Worker(
            reactor, WORKER, Reply, environment=os.environ, deadline=timeout, forked_main=worker.main
        )

    async def ask(self, request: AnyRequest) -> Reply:
        """Send one request, after those before it. Raises `SchedulerUnreachable` if it gets no answer."""
        try:
            reply = await self._worker.call(Addressed(self.address_file, request))
        except WorkerError as error:
            raise SchedulerUnreachable(f"HTCondor's schedd cannot be asked: {error}") from error
        if reply.no_schedd:
            raise SchedulerNotFound(f"HTCondor's schedd cannot be asked: {reply.no_schedd}")
        return reply

    async def stop(self) -> None:
        await self._worker.stop()
