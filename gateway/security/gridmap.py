"""The grid-mapfile, which gives each identity its accounts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509

from gateway.security.names import check_name, comparable, flat_text, subject_text, unescape

QUOTED = r'"((?:[^"\\]|\\.)+)"'
_ENTRY = re.compile(rf'(?:{QUOTED}|(/[^"\s]+)\s)([^"#]*)(?:#.*)?')
_ACCOUNT = re.compile(r"\w[\w.@$-]*")


@dataclass(frozen=True)
class GridMap:
    """The contents of a grid-mapfile."""

    accounts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by comparable subject; the default first
    problems: tuple[str, ...] = ()  # lines that were skipped: one typing error must not lock everyone out

    def accounts_of(self, subject: str) -> tuple[str, ...]:
        return self.accounts.get(comparable(subject), ())

    def identity_of(self, name: x509.Name) -> str:
        """Return the text by which the site knows the holder of this name.

        That is OpenSSL's current spelling, unless the grid-mapfile maps the holder in the older spelling: their stored
        jobs then have the older one as their owner.
        """
        current, older = subject_text(name), flat_text(name)
        accounts = self.accounts_of(older)
        if accounts and self.accounts_of(current) in ((), accounts):
            return older
        return current


def read_gridmap(path: Path) -> GridMap:
    """Read a grid-mapfile. A faulty line is skipped, and listed in `problems`. Raises OSError."""
    accounts: dict[str, tuple[str, ...]] = {}
    problems = []
    for number, line in numbered_lines(path):
        try:
            subject, names = _parse_entry(line)
            accounts[subject] = tuple(dict.fromkeys([*accounts.get(subject, ()), *names]))
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
    return GridMap(accounts, tuple(problems))


def _parse_entry(line: str) -> tuple[str, list[str]]:
    """Parse a line into its subject, in comparable form, and its accounts. Raises ValueError."""
    check_encoding(line)
    if entry := _ENTRY.fullmatch(line):
        quoted_subject, bare_subject, accounts = entry.groups()
        # Globus allows a space between accounts. After a subject with no quotes, it is more likely part of the subject.
        separator = r"[,\s]" if quoted_subject else ","
        names = [name.strip() for name in re.split(separator, accounts) if name.strip()]
        if any(name.startswith(".") for name in names):
            raise ValueError("pool accounts (.name) are not supported; name an account")
        if names and all(map(_ACCOUNT.fullmatch, names)):
            subject = unescape(quoted_subject or bare_subject)
            if subject.startswith("https://"):
                raise ValueError("tokens are mapped in the setting tokens.issuers, not here")
            check_name(subject)
            return comparable(subject), names
    raise ValueError('expected "/O=Site/CN=Subject in quotes" account[,account]')


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def check_encoding(line: str) -> None:
    """Raise ValueError if a line from `numbered_lines` was not UTF-8 in the file."""
    if re.search("[\0\N{REPLACEMENT CHARACTER}]", line):
        raise ValueError("this is not UTF-8 text; save the file as UTF-8")
