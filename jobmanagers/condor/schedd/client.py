"""The schedd as the condor job manager sees it: one call at a time, and "could not ask" is never an answer."""

import os

from twisted.internet.task import deferLater

from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock
from infoprovider.support.worker import Worker, WorkerError
from jobmanagers.condor.schedd.requests import AnyRequest, Reply
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import SchedulerWatcher

RETRY_SECONDS = 1


class Schedd:
    def __init__(self, reactor: Reactor, timeout: float, troubled: SchedulerWatcher) -> None:
        self._reactor = reactor
        self._troubled = troubled
        self._turn = Lock()
        self._worker: Worker[Reply] = Worker(
            reactor, "jobmanagers.condor.schedd.worker", Reply, environment=os.environ, deadline=timeout
        )
        self.problem = ""

    async def ask(self, request: AnyRequest) -> Reply:
        try:
            reply = await self._worker.call(request)
        except WorkerError as error:
            self._note(f"HTCondor's schedd cannot be asked: {error}")
            raise JobError(Cause.UNAVAILABLE, self.problem) from error
        self._note("")
        return reply

    async def call_until_answered(self, request: AnyRequest) -> Reply:
        """Asks until there is an answer. However many requests wait, a schedd that is down gets one a second."""
        while True:
            async with self._turn:
                # To cancel a call kills the worker, so cancels that came together must pass before the next is started.
                await deferLater(self._reactor, 0)
                try:
                    return await self.ask(request)
                except JobError:
                    await deferLater(self._reactor, RETRY_SECONDS)

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._troubled(problem)
