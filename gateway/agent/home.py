"""Tells a job's own failure from a home that is not mounted. Work on a job waits until its home is back."""

import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from twisted.internet.task import deferLater

from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError, describe_error

T = TypeVar("T")

_RETRY_SECONDS = 1


class Home:
    """The folder that has the account's spools.

    It is looked at on the reactor. If it hangs, so does the agent, which is how the server learns of that.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._folder = ""  # as the latest job names it
        self._retrying = Lock()

    def problem(self, job: JobDescription | None = None) -> str:
        """Return why the folder cannot be used, or "" if it can."""
        if job:
            self._folder = os.path.dirname(job.task.array_spool if job.task else job.spool)
        try:
            if self._folder and not os.path.isdir(self._folder):
                os.makedirs(self._folder, mode=0o700, exist_ok=True)
        except OSError as error:
            return describe_error(error)
        return ""

    async def wait(self, job: JobDescription) -> None:
        """Return once the folder is there. However many jobs wait, it is looked at once a second."""
        if self.problem(job):
            async with self._retrying:
                while self.problem(job):
                    await deferLater(self._clock, _RETRY_SECONDS)

    async def use(self, job: JobDescription, work: Callable[[], Awaitable[T]]) -> T:
        """Do some work that is safe to repeat. If it fails because the folder has gone, wait and do it again."""
        while True:
            await self.wait(job)
            try:
                return await work()
            except (JobError, OSError):
                if not self.problem(job):
                    raise
