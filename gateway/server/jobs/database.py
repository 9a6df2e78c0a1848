"""SQLite on a thread of its own. Writes that come while one commit is under way share the next."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.logger import Logger
from twisted.python.failure import Failure

from gateway.server.health import Kind, Problem
from gateway.server.jobs.damage import Damage, DamagedRecords, decoding, is_damage
from gateway.server.jobs.store_file import RESTORE, is_corruption, open_store
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Signal
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]
log = Logger()

RETRY_SECONDS = 1
STALLED_SECONDS = 60
_QUERIES_AT_ONCE = 4
_NICENESS = 5
_STEPS_BETWEEN_CHECKS = 1_000_000  # of SQLite's, which take about 10 ms


class _Threaded(AsyncService):
    """A service that uses SQLite on threads of its own."""

    def __init__(self, reactor: Reactor, path: Path, threads: ThreadPoolExecutor) -> None:
        self._reactor = reactor
        self.path = path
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


class Database(_Threaded):
    """The one connection that writes. It collects writes, and commits them together."""

    def __init__(self, reactor: Reactor, path: Path) -> None:
        super().__init__(reactor, path, ThreadPoolExecutor(1, "database"))
        self._connection = self._threads.submit(open_store, path).result()
        self._writes: dict[Hashable, Statement] = {}
        self._once_saved: list[Callable[[], object]] = []
        self._next_attempt = Signal()
        self._committing = self._is_due = False
        self._file = path.stat()
        self._busy_since: float | None = None
        self.damaged = DamagedRecords(path.with_name("damaged"))
        self.on_set_aside: Callable[[str], None] = lambda key: None
        self.problem = ""
        """Why the last commit failed. Its writes are tried again until they succeed."""

    async def stop(self) -> None:
        await self.try_saving()
        closed = self._on_thread(self._connection.close)
        self._is_closed = True
        await closed
        self._threads.shutdown()

    async def read(self, sql: str, *parameters: object) -> list[Any]:
        return await self.despite_damage(lambda: self._run(lambda store: store.execute(sql, parameters).fetchall()))

    async def despite_damage(self, attempt: Callable[[], Deferred[T]]) -> T:
        """Return the result of an attempt to use the store. If damaged rows fail it, set them aside and try again."""
        while True:
            try:
                return await attempt()
            except (Damage, sqlite3.Error) as error:
                if is_corruption(error):
                    self.damaged.corruption = f"{self.path}: {error}; {RESTORE}"
                if not (is_damage(error) and await self._set_aside(error)):
                    raise

    @contextmanager
    def setting_aside(self, table: str, column: str, value: object) -> Iterator[None]:
        """If the block cannot decode the row with this value in this column, set the row aside and go on."""
        try:
            with decoding(table, column, value):
                yield
        except Damage as damage:
            self.set_aside(damage)

    def set_aside(self, damage: Damage) -> None:
        """Move rows out of the store, before any later read or commit."""

        async def move() -> None:
            with suppress(OSError, sqlite3.OperationalError):  # On a full disk they stay, until they are next read.
                await self._set_aside(damage)

        in_background(move())

    def problems(self) -> Iterator[Problem]:
        """Yield the faults because of which no job can be kept safely."""
        if self.problem:
            yield Problem(Kind.STORE, "the store of jobs cannot be written", self.problem)
        if time.monotonic() - (self._busy_since or time.monotonic()) > STALLED_SECONDS:
            yield Problem(Kind.STORE, "the store of jobs does not answer", f"the disk of {self.path} may hang")
        with suppress(OSError):
            if os.path.samestat(self._file, self.path.stat()):
                return
        yield Problem(Kind.STORE, "the store of jobs is gone", f"{self.path} was deleted or replaced; {RESTORE}")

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
        return shutil.disk_usage(self.path.parent).free >> 20

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> Deferred[T]:
        def timed() -> T:
            self._busy_since = time.monotonic()
            try:
                return work(self._connection)
            finally:
                self._busy_since = None

        return self._on_thread(timed)

    async def _set_aside(self, error: Exception) -> bool:
        """Set aside the rows that have caused an error, and return whether there were any."""
        moved = await self._run(lambda store: self.damaged.set_aside(store, error))
        for key, file in moved:
            self.damaged.note(file)
            self.on_set_aside(key)
        return bool(moved)

    def _commit_soon(self) -> None:
        self._is_due = True
        if not self._committing:
            self._committing = True
            self._reactor.callLater(0, lambda: Deferred.fromCoroutine(self._commit_all()).addErrback(crash))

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
        def transaction(store: sqlite3.Connection) -> None:
            with store:
                for statement in statements:
                    store.execute(*statement)

        try:
            if statements:
                await self.despite_damage(lambda: self._run(transaction))
        except (sqlite3.Error, OSError) as error:
            # Only a fault of the disk or of the file can pass. Any other would fail every later commit too.
            if not (isinstance(error, OSError | sqlite3.OperationalError) or is_corruption(error)):
                raise
            if not self.problem:
                log.error("The store cannot be written: {error}", error=error)
            self.problem = f"the site's admin must fix the store, {self.path}: {error}"
        else:
            self.problem = ""
        return not self.problem


class Reader(_Threaded):
    """Runs long queries, each on its own connection. They delay no commit, and see only what has been committed."""

    def __init__(self, reactor: Reactor, database: Database) -> None:
        # On Linux, niceness belongs to a thread. On a busy machine the jobs' work comes first.
        threads = ThreadPoolExecutor(_QUERIES_AT_ONCE, "reader", lambda: os.nice(_NICENESS))
        super().__init__(reactor, database.path, threads)
        self._database = database

    async def stop(self) -> None:
        self._is_closed = True
        await deferToThread(self._threads.shutdown)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` on a thread. Its query is interrupted if the server stops, and repeated after `Damage`."""

        def connected() -> T:
            with closing(sqlite3.connect(self.path)) as connection:
                connection.set_progress_handler(lambda: self._is_closed, _STEPS_BETWEEN_CHECKS)
                return work(connection)

        return await self._database.despite_damage(lambda: self._on_thread(connected))


def crash(failure: Failure) -> None:
    """End the server at once. The launcher starts a new one, which goes on from the last commit."""
    log.failure("The store has met an unexpected error, so the server starts again", failure)
    os._exit(os.EX_SOFTWARE)
