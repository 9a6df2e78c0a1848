"""The grid-mapfile, which gives each identity its accounts, and the list of banned identities."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gateway.security.names import comparable, unescape

_ENTRY = re.compile(r'"((?:[^"\\]|\\.)*)"\s*([^"#]*?)\s*(?:#.*)?|([^"\s]+)\s+([^"#]*?)\s*(?:#.*)?')
_ACCOUNT = re.compile(r"[\w][\w.@$-]*")


@dataclass(frozen=True)
class GridMap:
    accounts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by comparable subject; the default first
    problems: tuple[str, ...] = ()  # lines that were passed over: one typing error must not lock everyone out

    def accounts_of(self, subject: str) -> tuple[str, ...]:
        return self.accounts.get(comparable(subject), ())


def read_gridmap(path: Path) -> GridMap:
    accounts: dict[str, tuple[str, ...]] = {}
    problems = []
    for number, line in _lines(path):
        entry = _ENTRY.fullmatch(line)
        names = tuple(re.split(r"\s*,\s*", entry[2] or entry[4] or "")) if entry else ()
        if entry and all(map(_ACCOUNT.fullmatch, names)):
            subject = comparable(unescape(entry[1] or entry[3] or ""))
            accounts[subject] = accounts.get(subject, ()) + names
        else:
            problems.append(f'{path}, line {number}: expected "/O=Site/CN=Subject in quotes" account[,account]')
    return GridMap(accounts, tuple(problems))


def read_bans(path: Path) -> frozenset[str]:
    """One identity a line. A line copied from the grid-mapfile will do."""
    subjects = (re.match(r'"((?:[^"\\]|\\.)*)"', line) or line for _, line in _lines(path))
    return frozenset(comparable(unescape(each if isinstance(each, str) else each[1])) for each in subjects)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()
