"""SQLite on a thread of its own. Writes that come while one commit is under way share the next."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.config import ConfigError
from gateway.server.jobs.migrations import MIGRATIONS
from gateway.server.jobs.traces import trace_of_record
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Signal
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]
log = Logger()

RETRY_SECONDS = 1
_QUERIES_AT_ONCE = 4
_NICENESS = 5
_STEPS_BETWEEN_CHECKS = 1_000_000  # of SQLite's, which take about 10 ms
_JOURNAL_BYTES = 16 << 20  # The journal grows during a long query or a backup, and then shrinks to this.


class _Threaded(AsyncService):
    """A service that uses SQLite on threads of its own."""

    def __init__(self, reactor: Reactor, path: Path, threads: ThreadPoolExecutor) -> None:
        self._reactor = reactor
        self._path = path
        self._threads = threads
        self._is_closed = False

    def _on_thread(self, function: Callable[[], T]) -> Deferred[T]:
        """Run a function on one of the threads. Once they have stopped, the result never comes."""
        result: Deferred[T] = Deferred()
        if self._is_closed:
            return result

        def deliver(done: Future[T]) -> None:
            error = done.exception()
            if error:
                self._reactor.callFromThread(result.errback, error)
            else:
                self._reactor.callFromThread(result.callback, done.result())

        self._threads.submit(function).add_done_callback(deliver)
        return result


class Reader(_Threaded):
    """Runs long queries, each on its own connection. They delay no commit, and see only what has been committed."""

    def __init__(self, reactor: Reactor, path: Path) -> None:
        # On Linux, niceness belongs to a thread. On a busy machine the jobs' work comes first.
        super().__init__(reactor, path, ThreadPoolExecutor(_QUERIES_AT_ONCE, "reader", lambda: os.nice(_NICENESS)))

    async def stop(self) -> None:
        self._is_closed = True
        await deferToThread(self._threads.shutdown)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` on a thread. Its query is interrupted if the server stops."""

        def connected() -> T:
            with closing(sqlite3.connect(self._path)) as connection:
                connection.set_progress_handler(lambda: self._is_closed, _STEPS_BETWEEN_CHECKS)
                return work(connection)

        return await self._on_thread(connected)


class Database(_Threaded):
    """The one connection that writes. It collects writes, and commits them together."""

    def __init__(self, reactor: Reactor, path: Path) -> None:
        super().__init__(reactor, path, ThreadPoolExecutor(1, "database"))
        self._connection = self._threads.submit(open_store, path).result()
        self._writes: dict[Hashable, Statement] = {}
        self._once_saved: list[Callable[[], object]] = []
        self._next_attempt = Signal()
        self._committing = self._is_due = False
        self.problem = ""
        """Why the last commit failed. Its writes are tried again until they succeed."""

    async def stop(self) -> None:
        await self.try_saving()
        closed = self._on_thread(self._connection.close)
        self._is_closed = True
        await closed
        self._threads.shutdown()

    async def read(self, sql: str, *parameters: object) -> list[Any]:
        return await self._on_thread(lambda: self._connection.execute(sql, parameters).fetchall())

    def write(self, row: Hashable, sql: str, *parameters: object) -> None:
        """Add a write to the next commit, in place of any unsaved write to the same `row`."""
        self._writes[row] = sql, parameters

    def once_saved(self, action: Callable[[], object], *, urgent: bool = True) -> None:
        """Run the action when all earlier writes are on the disk. Actions run in the order in which they came."""
        self._once_saved.append(action)
        if urgent:
            self._commit_soon()

    async def try_saving(self) -> bool:
        """Wait for one attempt to commit all writes, and return whether it succeeded."""
        if self._committing or self._writes:
            self._commit_soon()
            await self._next_attempt.wait()
        return not self.problem

    async def saved(self) -> None:
        """Wait until all writes are on the disk, or raise `JobError`. Await this before acknowledging a change."""
        if not await self.try_saving():
            raise JobError(Cause.UNAVAILABLE, self.problem)

    async def settled(self) -> None:
        """Wait until all writes are on the disk. Await this before reporting a job's state.

        On a full disk it returns at once. The state may still be reported, because the agents' records hold it.
        """
        if not self.problem:
            await self.try_saving()

    def free_mib(self) -> int:
        return shutil.disk_usage(self._path.parent).free >> 20

    def _commit_soon(self) -> None:
        self._is_due = True
        if not self._committing:
            self._committing = True
            self._reactor.callLater(0, lambda: in_background(self._commit_all()))

    async def _commit_all(self) -> None:
        while self._is_due or self.problem:
            self._is_due = False
            writes, actions, attempt = self._writes, self._once_saved, self._next_attempt
            self._writes, self._once_saved, self._next_attempt = {}, [], Signal()
            if not await self._commit(list(writes.values())):
                self._writes, self._once_saved, actions = writes | self._writes, actions + self._once_saved, []
            for action in actions:
                with log.failuresHandled("An action on a saved change failed"):
                    action()
            attempt.fire()
            if self.problem:
                await deferLater(self._reactor, RETRY_SECONDS)
        self._committing = False

    async def _commit(self, statements: list[Statement]) -> bool:
        def transaction() -> None:
            with self._connection:
                for statement in statements:
                    self._connection.execute(*statement)

        try:
            if statements:
                await self._on_thread(transaction)
        except sqlite3.Error as error:
            if not self.problem:
                log.error("The store cannot be written: {error}", error=error)
            self.problem = f"the site's admin must fix the store, {self._path}: {error}"
        else:
            self.problem = ""
        return not self.problem


def open_store(path: Path) -> sqlite3.Connection:
    """Open the store and bring it to the present version. Raises `ConfigError`."""
    try:
        connection = sqlite3.connect(path)
        # The launcher's lock keeps other gateways out. Deleted rows held users' keys, so they are overwritten.
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}"
        )
        connection.create_function("trace_of", 1, trace_of_record)
        connection.create_function("compressed", 1, partial(zlib.compress, level=1))
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise ConfigError(f"{path} was written by a later gridgate (store version {version}); install that again")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    except sqlite3.Error as error:
        raise ConfigError(f"{path}: {error}") from None
    return connection
