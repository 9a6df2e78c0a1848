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
    accounts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by comparable subject; the default first
    problems: tuple[str, ...] = ()  # lines that were passed over: one typing error must not lock everyone out

    def accounts_of(self, subject: str) -> tuple[str, ...]:
        return self.accounts.get(comparable(subject), ())

    def identity_of(self, name: x509.Name) -> str:
        """Return the text by which the site knows the holder of this name.

        That is OpenSSL's spelling, unless a line in the older one maps them: their stored jobs have that as the owner.
        """
        current, older = subject_text(name), flat_text(name)
        accounts = self.accounts_of(older)
        if accounts and self.accounts_of(current) in ((), accounts):
            return older
        return current


def read_gridmap(path: Path) -> GridMap:
    accounts: dict[str, tuple[str, ...]] = {}
    problems = []
    for number, line in numbered_lines(path):
        try:
            subject, names = _entry(line)
            accounts[subject] = tuple(dict.fromkeys([*accounts.get(subject, ()), *names]))
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
    return GridMap(accounts, tuple(problems))


def _entry(line: str) -> tuple[str, list[str]]:
    check_encoding(line)
    if entry := _ENTRY.fullmatch(line):
        # Globus lets a space part two accounts. After a subject with no quotes, it more likely parts a person's names.
        names = [name.strip() for name in re.split(r"[,\s]" if entry[1] else ",", entry[3]) if name.strip()]
        if any(name.startswith(".") for name in names):
            raise ValueError("pool accounts (.name) are not supported; name an account")
        if names and all(map(_ACCOUNT.fullmatch, names)):
            subject = unescape(entry[1] or entry[2])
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
    if re.search("[\0\N{REPLACEMENT CHARACTER}]", line):
        raise ValueError("this is not UTF-8 text; save the file as UTF-8")
