"""SQLite on a thread of its own. Writes that come while one commit is under way share the next."""

import shutil
import sqlite3
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from gateway.config import ConfigError
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Signal
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]
log = Logger()

RETRY_SECONDS = 1

# A store's version is how many of these it has had. Add new ones at the end, and never change a released one.
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, state TEXT NOT NULL, live INTEGER NOT NULL, deadline REAL,
        submitted_at REAL NOT NULL, wall_seconds REAL, cpu_seconds REAL, record TEXT NOT NULL
    );
    CREATE INDEX jobs_by_owner ON jobs (owner, submitted_at, id, state, wall_seconds, cpu_seconds);
    CREATE INDEX jobs_live ON jobs (submitted_at) WHERE live;
    CREATE INDEX jobs_by_deadline ON jobs (deadline) WHERE deadline IS NOT NULL;
    CREATE TABLE contacts (owner TEXT PRIMARY KEY, port INTEGER NOT NULL, proxy TEXT NOT NULL);
    CREATE TABLE pool (only_row INTEGER PRIMARY KEY, view TEXT NOT NULL);
    CREATE TABLE delegations (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL, record TEXT NOT NULL
    );
    """,
    """
    CREATE TABLE usage (
        job TEXT NOT NULL, run TEXT NOT NULL, owner TEXT NOT NULL, account TEXT NOT NULL, vo TEXT, queue TEXT NOT NULL,
        state TEXT NOT NULL, submitted_at REAL NOT NULL, started_at REAL, ended_at REAL,
        wall_seconds REAL, cpu_seconds REAL, cores INTEGER, core_seconds REAL, memory_mib INTEGER,
        PRIMARY KEY (job, run)
    );
    CREATE INDEX usage_by_time ON usage (submitted_at);
    INSERT INTO usage
        SELECT id, '', owner, json_extract(record, '$.account'), json_extract(record, '$.vo'),
            json_extract(record, '$.queue'), json_extract(record, '$.state'), submitted_at,
            json_extract(record, '$.started_at'), json_extract(record, '$.ended_at'),
            wall_seconds, cpu_seconds, cores, cores * wall_seconds, json_extract(record, '$.status.outcome.memory')
        FROM (
            SELECT *, json_extract(record, '$.request.description.count')
                * json_extract(record, '$.request.description.resources.cores') AS cores
            FROM jobs WHERE json_valid(record)
        )
        WHERE json_extract(record, '$.ended_at') IS NOT NULL;
    UPDATE jobs SET record = json_remove(
        json_set(record, '$.front_end', CASE json_extract(record, '$.door') WHEN 'arc' THEN 'rest' ELSE 'gram' END),
        '$.door'
    ) WHERE json_valid(record)
    """,
)


class Database(AsyncService):
    """The server's one SQLite connection. It collects writes, and commits them together."""

    def __init__(self, reactor: Reactor, path: Path) -> None:
        self._reactor = reactor
        self._path = path
        self._thread = ThreadPoolExecutor(1, "database")
        self._connection = self._thread.submit(open_store, path).result()
        self._writes: dict[Hashable, Statement] = {}
        self._once_saved: list[Callable[[], object]] = []
        self._next_attempt = Signal()
        self._committing = self._is_due = self._is_closed = False
        self.problem = ""
        """Why the last commit failed. Its writes are tried again until they succeed."""

    async def stop(self) -> None:
        await self.try_saving()
        closed = self._on_thread(self._connection.close)
        self._is_closed = True
        await closed
        self._thread.shutdown()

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

    def _on_thread(self, function: Callable[[], T]) -> Deferred[T]:
        """Run a function on the database's thread. Once that has stopped, the result never comes."""
        result: Deferred[T] = Deferred()
        if self._is_closed:
            return result

        def deliver(done: Future[T]) -> None:
            error = done.exception()
            if error:
                self._reactor.callFromThread(result.errback, error)
            else:
                self._reactor.callFromThread(result.callback, done.result())

        self._thread.submit(function).add_done_callback(deliver)
        return result


def open_store(path: Path) -> sqlite3.Connection:
    """Open the store and bring it to the present version. Raises `ConfigError`."""
    try:
        connection = sqlite3.connect(path)
        # The launcher's lock keeps other gateways out. Deleted rows held users' keys, so they are overwritten.
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = ON"
        )
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise ConfigError(f"{path} was written by a later gridgate (store version {version}); install that again")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    except sqlite3.Error as error:
        raise ConfigError(f"{path}: {error}") from None
    return connection
