"""The grid-mapfile, which gives each identity its accounts, and the list of banned identities."""

import errno
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gateway.security.names import comparable, unescape

_QUOTED = r'"((?:[^"\\]|\\.)+)"'
_ENTRY = re.compile(rf'(?:{_QUOTED}|(/[^"\s]+)\s)([^"#]*)(?:#.*)?')
_BAN = re.compile(rf'{_QUOTED}[^"#]*(?:#.*)?|([/\w][^"]*?)(?:\s+#.*)?')
_ACCOUNT = re.compile(r"\w[\w.@$-]*")
_NOT_TEXT = re.compile("[\0\N{REPLACEMENT CHARACTER}]")
_SAVE_AS_UTF8 = "this is not UTF-8 text; save the file as UTF-8"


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
        try:
            subject, names = _entry(line)
            accounts[subject] = tuple(dict.fromkeys([*accounts.get(subject, ()), *names]))
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
    return GridMap(accounts, tuple(problems))


def _entry(line: str) -> tuple[str, list[str]]:
    if _NOT_TEXT.search(line):
        raise ValueError(_SAVE_AS_UTF8)
    if entry := _ENTRY.fullmatch(line):
        # Globus lets a space part two accounts. After a subject with no quotes, it more likely parts a person's names.
        names = [name.strip() for name in re.split(r"[,\s]" if entry[1] else ",", entry[3]) if name.strip()]
        if any(name.startswith(".") for name in names):
            raise ValueError("pool accounts (.name) are not supported; name an account")
        if names and all(map(_ACCOUNT.fullmatch, names)):
            return comparable(unescape(entry[1] or entry[2])), names
    raise ValueError('expected "/O=Site/CN=Subject in quotes" account[,account]')


def read_bans(path: Path) -> frozenset[str]:
    """One identity a line, or a grid-mapfile's line with its quotes. To pass over a bad line would let someone in."""
    banned = set()
    for number, line in _lines(path):
        if _NOT_TEXT.search(line):
            raise OSError(errno.EINVAL, f"line {number}: {_SAVE_AS_UTF8}", str(path))
        if not (ban := _BAN.fullmatch(line)):
            raise OSError(errno.EINVAL, f'line {number}: expected "/O=Site/CN=Subject in quotes"', str(path))
        banned.add(comparable(unescape(ban[1] or ban[2])))
    return frozenset(banned)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()
