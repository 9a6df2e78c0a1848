"""Opens the store's SQLite file, and tells whether it is lost or corrupt."""

import sqlite3
import zlib
from functools import partial
from pathlib import Path

from gateway.config import ConfigError
from gateway.server.jobs.migrations import MIGRATIONS
from gateway.server.jobs.traces import trace_of_record
from jobmanagers.faults import describe_error

RESTORE = 'restore it from a backup, or start afresh: see "A lost or damaged store" in the admin guide'
_JOURNAL_BYTES = 16 << 20  # The journal grows during a long query or a backup, and then shrinks to this.


def check_not_lost(path: Path, accounts: Path) -> None:
    """Raise `ConfigError` if the store is missing or empty, although the folder `accounts` shows that it had jobs."""
    try:
        # SQLite is not asked, because it would delete the journal of an empty store.
        with path.open("rb") as file:
            header = file.read(64)  # It ends with the store's version.
    except FileNotFoundError:
        header = b""
    except OSError as error:
        raise ConfigError(describe_error(error)) from None
    # After a crash of an earlier gridgate, the version of a young store may be only in its journal.
    is_in_journal = header.startswith(b"SQLite") and path.with_name(f"{path.name}-wal").exists()
    if not (any(header[60:]) or is_in_journal) and any(accounts.glob("*")):
        raise ConfigError(f"{path} is missing or empty, but {accounts} shows that this site has had jobs; {RESTORE}")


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
        if version < len(MIGRATIONS):
            connection.execute("PRAGMA wal_checkpoint")  # so that the file itself shows that it is no new store
    except sqlite3.Error as error:
        advice = f"; {RESTORE}" if is_corruption(error) else ""
        raise ConfigError(f"{path}: {error}{advice}") from None
    return connection


def is_corruption(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
