"""The grid-mapfile and the voms-mapfile, which give accounts to subjects and to FQANs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509

from gateway.security import fqans
from gateway.security.gridmapdir import is_pool
from gateway.security.names import check_name, comparable, flat_text, subject_text, unescape

QUOTED = r'"((?:[^"\\]|\\.)+)"'
_ENTRY = re.compile(rf'(?:{QUOTED}|(/[^"\s]+)\s)([^"#]*)(?:#.*)?')
_ACCOUNT = re.compile(r"\.?\w[\w.@$-]*")


@dataclass(frozen=True)
class GridMap:
    """The contents of a grid-mapfile."""

    accounts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by comparable subject; the default first
    sources: dict[str, str] = field(default_factory=dict)  # the file and the first line of each subject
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


@dataclass(frozen=True)
class VomsLine:
    """One line of a voms-mapfile."""

    pattern: str
    accounts: tuple[str, ...]
    source: str  # its file and line


@dataclass(frozen=True)
class VomsMap:
    """The lines of the voms-mapfiles, in order."""

    lines: tuple[VomsLine, ...] = ()
    problems: tuple[str, ...] = ()  # lines that were skipped


def read_gridmap(path: Path, *, has_pools: bool = False, has_fqans: bool = False) -> GridMap:
    """Read a grid-mapfile. A faulty line is skipped, and listed in `problems`. Raises OSError.

    `has_pools` says that the site has a gridmapdir, and `has_fqans` that the file is also its voms-mapfile.
    """
    accounts: dict[str, tuple[str, ...]] = {}
    sources: dict[str, str] = {}
    problems = []
    for number, line in numbered_lines(path):
        try:
            name, names = _parse_entry(line)
            if has_fqans and fqans.is_pattern(name):
                continue
            _check_subject(name)
            if not has_pools and any(map(is_pool, names)):
                raise ValueError("pool accounts (.name) need the setting security.gridmapdir")
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
        else:
            subject = comparable(name)
            accounts[subject] = tuple(dict.fromkeys([*accounts.get(subject, ()), *names]))
            sources.setdefault(subject, f"{path}, line {number}")
    return GridMap(accounts, sources, tuple(problems))


def read_vomsmap(paths: Iterable[Path], grid_mapfile: Path) -> VomsMap:
    """Read voms-mapfiles. A faulty line is skipped, and listed in `problems`. Raises OSError."""
    lines, problems = [], []
    for path in paths:
        for number, line in numbered_lines(path):
            try:
                pattern, names = _parse_entry(line)
                if not fqans.is_pattern(pattern):
                    raise ValueError(f"{pattern} is not an FQAN such as /vo/group/Role=name, or a pattern like /vo/*")
                lines.append(VomsLine(pattern, tuple(names), f"{path}, line {number}"))
            except ValueError as error:
                if path != grid_mapfile:  # Its other lines are checked as a grid-mapfile's.
                    problems.append(f"{path}, line {number}: {error}")
    return VomsMap(tuple(lines), tuple(problems))


def _parse_entry(line: str) -> tuple[str, list[str]]:
    """Parse a line into its subject or pattern, and its accounts. Raises ValueError."""
    check_encoding(line)
    if entry := _ENTRY.fullmatch(line):
        quoted_subject, bare_subject, accounts = entry.groups()
        # Globus allows a space between accounts. After a subject with no quotes, it is more likely part of the subject.
        separator = r"[,\s]" if quoted_subject else ","
        names = [name.strip() for name in re.split(separator, accounts) if name.strip()]
        if names and all(map(_ACCOUNT.fullmatch, names)):
            return unescape(quoted_subject or bare_subject), names
    raise ValueError('expected "/a subject or FQAN in quotes" account[,account]')


def _check_subject(name: str) -> None:
    if name.startswith("https://"):
        raise ValueError("tokens are mapped in the setting tokens.issuers, not here")
    if fqans.is_pattern(name):
        raise ValueError(f"{name} is not a name of the form /O=Site/CN=Subject; FQANs go in security.voms_mapfile")
    check_name(name)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def check_encoding(line: str) -> None:
    """Raise ValueError if a line from `numbered_lines` was not UTF-8 in the file."""
    if re.search("[\0\N{REPLACEMENT CHARACTER}]", line):
        raise ValueError("this is not UTF-8 text; save the file as UTF-8")
