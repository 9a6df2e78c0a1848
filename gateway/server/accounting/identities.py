"""Finds the stored identities that a name means, in any spelling that a ban may have."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from gateway.security.bans import Ban, Bans, parse_typed_name
from gateway.security.principal import Principal

_IDENTITY = "json_extract(record, '$.identity')"
# This takes one step in the index for each identity, where DISTINCT would read every trace's entry.
_ALL = f"""
    WITH RECURSIVE found(name) AS (
        VALUES ('') UNION ALL
        SELECT (SELECT {_IDENTITY} FROM traces WHERE {_IDENTITY} > +name ORDER BY 1 LIMIT 1) FROM found
        WHERE name IS NOT NULL
    )
    SELECT name FROM found WHERE name != ''
"""


def traced_identities(store: sqlite3.Connection) -> list[str]:
    return [name for (name,) in store.execute(_ALL)]


def tidied(typed: str) -> str:
    """Return a name without its quotes and escapes, and with slashes for commas. Other text is unchanged."""
    with suppress(ValueError):
        return parse_typed_name(typed)
    return typed


def identities_named(typed: str, identities: Iterable[str]) -> list[str]:
    """Return those of the identities that a ban of the name would stop, or else the name itself."""
    name, known = tidied(typed), set(identities)
    # Two subjects of tokens may differ only in case.
    if name in known and not name.startswith("/"):
        return [name]
    ban = Bans([Ban(name, "")] if name.lower().startswith(("/", "http")) else [])
    named = sorted(identity for identity in known if identity == typed or ban.find(Principal(identity)))
    return named or [typed]
