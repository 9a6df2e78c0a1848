"""Keeps the audited events that a job's trace does not show, such as refusals and bans."""

import json
import secrets
import sqlite3
import time
from collections import Counter
from typing import Any

from msgspec.structs import asdict

from gateway.server import audit
from gateway.server.accounting.identities import identities_named, tidied, traced_identities
from gateway.server.admin_messages import ListEvents
from gateway.server.jobs.damage import decoding
from gateway.server.jobs.database import Database
from infoprovider.support.services import AsyncService

MAX_FROM_ONE = 100  # events of one kind in an hour, from one identity or else from one address
MAX_SOURCES = 20  # addresses in an hour whose events of one kind are kept, although they proved no identity
_HOUR = 3600
_MAX_CHARACTERS = 400
_NOT_KEPT = frozenset({"job.accepted", "job.ended", "job.cancelled", "job.cleaned", "job.renewed", "connection.lost"})
_SAVE = "INSERT OR REPLACE INTO events VALUES (?, ?, ?)"
_IDENTITIES = "SELECT DISTINCT json_extract(record, '$.identity') FROM events"
# A refusal for a faulty credential names an identity only in its reason.
_FIND = """
    SELECT time, record FROM events
    WHERE time < :until AND time > :since - 3600 AND coalesce(json_extract(record, '$.last_at'), time) >= :since
        AND (:address IS NULL OR json_extract(record, '$.address') = :address)
        AND (:identity IS NULL OR coalesce(
            json_extract(record, '$.identity') IN (SELECT value FROM json_each(:identities)),
            EXISTS (
                SELECT 1 FROM json_each(:identities) WHERE instr(lower(json_extract(record, '$.reason')), lower(value))
            )
        ))
    ORDER BY time DESC LIMIT :limit
"""


class EventRecorder(AsyncService):
    """Saves each event, up to a limit for each source. Beyond that, one record for the hour counts the others.

    Anyone can cause a refusal, so without the limits anyone could fill the disk.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._begin_hour(0)

    async def start(self) -> None:
        audit.listeners.append(self._record)

    async def stop(self) -> None:
        audit.listeners.remove(self._record)

    def _begin_hour(self, hour: float) -> None:
        self._hour = hour
        self._counts: Counter[tuple[str, str, str]] = Counter()  # by event, and the name and value of its source
        self._addresses: Counter[str] = Counter()  # by event
        self._overflows: dict[tuple[str, str, str], tuple[float, str]] = {}  # the key of the record that counts

    def _record(self, event: str, facts: dict[str, object]) -> None:
        if event in _NOT_KEPT:
            return
        now = time.time()
        if now // _HOUR != self._hour:
            self._begin_hour(now // _HOUR)
        facts = {name: fact[:_MAX_CHARACTERS] if isinstance(fact, str) else fact for name, fact in facts.items()}
        source = self._source(event, facts)
        self._counts[source] += 1
        _, name, value = source
        key = now, secrets.token_hex(4)
        if (excess := self._counts[source] - MAX_FROM_ONE) > 0:
            key = self._overflows.setdefault(source, key)
            facts = {name: value, "reason": "these were too many to keep singly", "count": excess, "last_at": now}
        self._database.write(("event", key), _SAVE, *key, json.dumps({"event": event} | facts, default=str))

    def _source(self, event: str, facts: dict[str, object]) -> tuple[str, str, str]:
        if "identity" in facts:
            return event, "identity", str(facts["identity"])
        source = event, "address", str(facts.get("address", ""))
        if source not in self._counts:
            if self._addresses[event] >= MAX_SOURCES:
                return event, "address", "others"
            self._addresses[event] += 1
        return source


def find_events(store: sqlite3.Connection, query: ListEvents) -> list[dict[str, Any]]:
    """Return the newest events that match, oldest first."""
    parameters = asdict(query) | {"identities": "[]"}
    if query.identity is not None:
        known = [*traced_identities(store), *(name for (name,) in store.execute(_IDENTITIES) if name)]
        parameters["identities"] = json.dumps([tidied(query.identity), *identities_named(query.identity, known)])
    events = []
    for moment, record in reversed(store.execute(_FIND, parameters).fetchall()):
        with decoding("events", "record", record):
            events.append({"happened_at": moment} | json.loads(record))
    return events
