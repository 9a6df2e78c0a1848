"""Requests that wait for the scheduler in order, so that one call can serve many of them."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Generic, TypeVar

from twisted.internet.defer import CancelledError, Deferred

from infoprovider.support.background import Work, in_background

Request = TypeVar("Request")
Answer = TypeVar("Answer")

MAX_GROUP = 500  # The scheduler answers nobody else while it works on a group.


class Line(Generic[Request, Answer]):
    """Calls `serve` again and again while any request waits. `serve` takes the `next_group`, and answers it."""

    def __init__(self, serve: Callable[[], Work]) -> None:
        self._serve = serve
        self._waiting: dict[Request, tuple[Hashable, Deferred[Answer]]] = {}
        self._serving: Deferred[None] | None = None

    def __contains__(self, request: Request) -> bool:
        return request in self._waiting

    async def join(self, request: Request, kind: Hashable) -> Answer:
        """Wait for the answer to a request. Requests of an equal `kind` may be served together."""
        answer = Deferred[Answer]()
        self._waiting[request] = kind, answer
        if self._serving is None or self._serving.called:
            self._serving = in_background(self._serve_all())
        try:
            return await answer
        except CancelledError:
            del self._waiting[request]
            if not self._waiting:
                self._serving.cancel()
            raise

    def next_group(self, size: int = MAX_GROUP) -> list[Request]:
        """Return the first request, and the others of its kind among the first `size` in line."""
        first_kind, _ = next(iter(self._waiting.values()))
        return [request for request, (kind, _) in islice(self._waiting.items(), size) if kind == first_kind]

    def answer(self, request: Request, answer: Answer | Exception) -> None:
        """Have `join` return or raise the answer, unless it was cancelled."""
        if request not in self._waiting:
            return
        _, waiter = self._waiting.pop(request)
        if isinstance(answer, Exception):
            waiter.errback(answer)
        else:
            waiter.callback(answer)

    async def _serve_all(self) -> None:
        while self._waiting:
            first = next(iter(self._waiting))
            try:
                await self._serve()
            except CancelledError:
                raise
            except Exception as error:
                # An error that nobody foresaw must not stop the whole line.
                self.answer(first, error)
