"""Lets a new job's messages pass those that end other jobs, of which an agent may have thousands to work through."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IPullProducer
from zope.interface import implementer

_AT_ONCE = 50


@implementer(IPullProducer)
class Backlog:
    """Keeps messages in order, and writes a few whenever the socket has taken all earlier ones."""

    def __init__(self, transport: Any, write: Callable[[Any], None]) -> None:
        self._transport = transport
        self._write = write
        self._messages: deque[tuple[str, object]] = deque()
        self._jobs: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._messages)

    def has_job(self, job_id: str) -> bool:
        return job_id in self._jobs

    def add(self, job_id: str, message: object) -> None:
        self._messages.append((job_id, message))
        self._jobs[job_id] += 1
        if self._transport.producer is None:
            self._transport.registerProducer(self, False)

    def resumeProducing(self) -> None:
        if not self._messages:
            self._transport.unregisterProducer()
        for _ in range(min(_AT_ONCE, len(self._messages))):
            job_id, message = self._messages.popleft()
            self._jobs[job_id] -= 1
            if not self._jobs[job_id]:
                del self._jobs[job_id]
            self._write(message)

    def stopProducing(self) -> None:
        self._messages.clear()
        self._jobs.clear()
