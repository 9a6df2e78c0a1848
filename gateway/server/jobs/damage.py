"""Moves damaged rows out of the store, each into a file of its own, so that the other rows stay usable."""

import hashlib
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.server.audit import audit
from gateway.server.health import Kind, Problem
from infoprovider.support import disk
from jobmanagers.faults import JobError

DECODING_ERRORS = ValueError, TypeError, RecursionError, zlib.error, JobError
# The columns that SQL reads as JSON. One bad value there fails a whole query.
_JSON_COLUMNS = {"jobs": "record", "traces": "record", "events": "record", "usage": "shares"}
_PARTS_OF_JOB = {"arrays": "id = ?1", "tasks": "id > ?1 || '.' AND id < ?1 || '/'", "uploads": "job = ?1"}
_INDEXES_OF_JSON = "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? AND type = 'index' AND sql LIKE '%json%'"

Row = dict[str, Any]


@dataclass
class Damage(Exception):
    """The rows of a table that meet a condition cannot be used."""

    table: str
    condition: str
    parameters: Sequence[object]
    error: str


@contextmanager
def decoding(table: str, column: str, value: object) -> Iterator[None]:
    """Raise `Damage`, for the row with this value in this column, if the block cannot decode it."""
    try:
        yield
    except DECODING_ERRORS as error:
        raise Damage(table, f"{column} = ?", [value], str(error)) from None


def is_damage(error: Exception) -> bool:
    """Tell whether a statement has failed because of what is in some row."""
    is_bad_text = isinstance(error, sqlite3.OperationalError) and re.match("malformed JSON|Could not dec", str(error))
    return isinstance(error, Damage) or bool(is_bad_text)


class DamagedRecords:
    """The folder of rows that were set aside. The site is degraded until its admin has emptied it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listed_at = 0
        self._names: list[str] = []
        self._jobs: list[str] = []
        self.corruption = ""
        """What SQLite has said of a damaged page of the file. No row can be taken out of such a page."""

    def set_aside(self, store: sqlite3.Connection, error: Exception) -> list[tuple[str, Path]]:
        """Remove the rows that have caused the error, and return each one's key and file. This blocks."""
        files = []
        with store:
            store.execute("BEGIN")
            for damage in [error] if isinstance(error, Damage) else _suspects(store):
                for row in _take(store, damage.table, damage.condition, damage.parameters):
                    key, rows = str(next(iter(row.values()))), {damage.table: [row]}
                    # A search also finds live jobs, which the server has in memory and writes again.
                    if damage.table == "jobs" and (damage is error or not row["live"]):
                        rows |= {table: _take(store, table, rule, [row["id"]]) for table, rule in _PARTS_OF_JOB.items()}
                    files.append((key, self._write(f"{damage.table}-{key}", {"error": damage.error, **rows})))
        return files

    def note(self, file: Path) -> None:
        self._listed_at = 0
        audit("record.damaged", file=str(file))

    def problems(self) -> Iterator[Problem]:
        if self.corruption:
            yield Problem(Kind.DAMAGED, "a part of the store of jobs is damaged", self.corruption)
        try:
            changed_at = self._folder.stat().st_mtime_ns
            if changed_at != self._listed_at:
                self._names, self._listed_at = sorted(os.listdir(self._folder)), changed_at
                self._jobs = [name.split("-")[1] for name in self._names if name.startswith(("jobs-", "tasks-"))]
        except OSError:
            return
        if self._names:
            details = f"read the files in {self._folder} ({len(self._names)} in all), and then move them away"
            yield Problem(Kind.DAMAGED, "some stored records were damaged, and are set aside", details, jobs=self._jobs)

    def _write(self, name: str, content: dict[str, object]) -> Path:
        text = json.dumps(content, default=lambda blob: {"hex": blob.hex()}, indent=1).encode()
        safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:60]
        path = self._folder / f"{safe_name}-{hashlib.sha256(text).hexdigest()[:8]}.json"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(text)
        disk.sync(path, self._folder, self._folder.parent)
        return path


def _suspects(store: sqlite3.Connection) -> Iterator[Damage]:
    """Yield, for each table, the condition that finds its rows with bad text. SQLite's errors name no row."""
    store.create_function("is_utf8", 1, _is_utf8)
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'sqlite_sequence'"
    for (table,) in store.execute(tables).fetchall():
        columns = store.execute("SELECT name FROM pragma_table_info(?) WHERE type = 'TEXT'", [table])
        # The store deals with a task's record itself, because it must put another in its place.
        names = [name for (name,) in columns if (table, name) != ("tasks", "record")]
        text = " || ' ' || ".join(["''", *(f"coalesce({name}, '')" for name in names)])
        condition = f"NOT is_utf8(CAST({text} AS BLOB))"
        if table in _JSON_COLUMNS:
            condition += f" OR NOT json_valid({_JSON_COLUMNS[table]})"
        yield Damage(table, condition, (), "it is not valid UTF-8 or JSON")


def _is_utf8(data: bytes | None) -> bool:
    with suppress(UnicodeDecodeError):
        (data or b"").decode()
        return True
    return False


def _take(store: sqlite3.Connection, table: str, condition: str, parameters: Sequence[object]) -> list[Row]:
    """Delete rows, and return them. A byte that is not UTF-8 becomes a lone surrogate."""
    store.text_factory = lambda data: data.decode(errors="surrogateescape")
    try:
        with closing(store.execute(f"SELECT * FROM {table} WHERE {condition}", parameters)) as cursor:
            rows = [dict(sqlite3.Row(cursor, row)) for row in cursor]
    finally:
        store.text_factory = str
    if rows:
        # SQLite cannot delete a row if it cannot work out the row's entry in an index.
        indexes = store.execute(_INDEXES_OF_JSON, [table]).fetchall()
        for name, _ in indexes:
            store.execute(f"DROP INDEX {name}")
        store.execute(f"DELETE FROM {table} WHERE {condition}", parameters)
        for _, definition in indexes:
            store.execute(definition)
    return rows
