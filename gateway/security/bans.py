"""Bans of people, certificate authorities, FQANs, token subjects and token issuers, and the files that list them."""

import errno
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from gateway.security import fqans
from gateway.security.gridmap import QUOTED, GridMap, check_encoding, numbered_lines
from gateway.security.names import attributes, check_name, comparable, from_commas, has_wildcard, unescape
from gateway.security.principal import Principal

# A quoted name may be followed by accounts, so that a line of the grid-mapfile can be pasted.
_QUOTED_LINE = re.compile(rf"{QUOTED}[\w.@$,\s-]*(?:#.*)?")
_OPENSSL_PREFIX = re.compile(r"^(?:subject|issuer) ?= ?")

_Key = tuple[str, ...]


@dataclass(frozen=True)
class Ban:
    """One banned name or pattern."""

    name: str
    source: str  # where the admin wrote it
    is_known: bool = True  # False for a name that is neither in the grid-mapfile nor an installed authority


class Bans:
    """A list of bans, in the form in which they are compared."""

    def __init__(self, entries: Iterable[Ban] = ()) -> None:
        self.entries = tuple(entries)
        self._names: dict[_Key, Ban] = {}
        self._subject_patterns: list[Ban] = []
        self._fqan_patterns: list[Ban] = []
        for ban in self.entries:
            if fqans.is_pattern(ban.name):
                self._fqan_patterns.append(ban)
            elif ban.name.startswith("/") and has_wildcard(ban.name):
                self._subject_patterns.append(ban)
            else:
                self._names[_key(ban.name)] = ban
        self._find_pattern = lru_cache(4096)(self._first_pattern)

    def find(self, principal: Principal) -> tuple[str, Ban] | None:
        """Return why the principal is banned, and by which entry."""
        if not self.entries:
            return None
        identity = principal.identity
        if ban := self._names.get(_key(identity)):
            return f"{identity} is banned from this site", ban
        issuers = [certificate.issuer for certificate in principal.certificates]
        for issuer in [identity.partition(",")[0]] if _is_url(identity) else issuers:
            if ban := self._names.get(_key(issuer)):
                return f"{issuer}, which vouches for {identity}, is banned from this site", ban
        return self._find_pattern(identity, principal.fqans)

    def _first_pattern(self, identity: str, held: tuple[str, ...]) -> tuple[str, Ban] | None:
        for ban in self._subject_patterns:
            pattern = comparable(ban.name).replace("[", "[[]")
            if fnmatchcase(comparable(identity), pattern):
                return f"{identity} is banned from this site", ban
        for ban in self._fqan_patterns:
            for fqan in held:
                if fqans.matches(ban.name, fqan):
                    return f"{fqan}, an attribute of {identity}, is banned from this site", ban
        return None


class KnownNames:
    """The names that a site uses, against which a ban is checked for typing mistakes."""

    def __init__(self, gridmap: GridMap, authorities: Iterable[str], token_issuers: Iterable[str]) -> None:
        self._mapped = {_key(subject): accounts for subject, accounts in gridmap.accounts.items()}
        self._authorities = set(map(_key, authorities))
        self._known = {*self._mapped, *self._authorities}
        self._token_issuers = set(map(_key, token_issuers))

    def is_issuer(self, name: str) -> bool:
        """Return whether the name is that of an installed authority or of a token issuer."""
        return _key(name) in self._authorities or _key(name) in self._token_issuers

    def check(self, names: list[str]) -> bool:
        """Return whether the site knows one of the names. Raises ValueError if the first is clearly a mistake."""
        if _is_url(names[0]):
            _check_issuer(names[0], self._token_issuers)
        elif self._known.isdisjoint(map(_key, names)) and not fqans.is_pattern(names[0]) and not has_wildcard(names[0]):
            _check_near_miss(names[0], self._mapped)
            return False
        return True


def read_bans(path: Path, known: KnownNames) -> Iterator[Ban]:
    """Read a ban file. Raises OSError for a line that can match nobody: skipping it would let a banned user in."""
    for number, line in numbered_lines(path):
        try:
            check_encoding(line)
            names = _possible_names(line)
            is_known = known.check(names)
        except ValueError as error:
            raise OSError(errno.EINVAL, f"line {number}: {error}", str(path)) from None
        for name in names:
            yield Ban(name, f"{path}, line {number}", is_known)


def is_same(name: str, other: str) -> bool:
    """Return whether two bans are the same, however they are spelt."""
    if fqans.is_pattern(name) or fqans.is_pattern(other):
        return name == other
    return _key(name) == _key(other)


def _possible_names(line: str) -> list[str]:
    """Return each name that a line may mean. Without quotes, a `#` may start a comment or be part of the name."""
    if quoted := _QUOTED_LINE.fullmatch(line):
        return [parse_name(quoted[1].strip())]
    if line.startswith('"'):
        raise ValueError('expected "/O=Site/CN=Subject in quotes", one on each line')
    ends = [comment.start() for comment in re.finditer(r"(?<![\s=])\s+#", line)]
    first, *others = (line[:end] for end in [*ends, len(line)])
    names = [parse_name(first)]
    for text in others:
        with suppress(ValueError):
            names.append(parse_name(text))
    return names


def parse_name(text: str) -> str:
    """Parse one name: an issuer's URL, an FQAN, or a distinguished name with slashes or commas. Raises ValueError."""
    text = _OPENSSL_PREFIX.sub("", text)
    if _is_url(text):
        return unescape(text)
    if fqans.is_pattern(text):
        return text
    if not text.startswith("/"):
        name = from_commas(text)
        check_name(name)
        return name
    name = unescape(text)
    # LCMAPS allows wildcards in a banned subject.
    check_name(name.replace("/*", "").replace("*", "x"))
    return name


def parse_typed_name(typed: str) -> str:
    """Parse a name that the admin gave to a command, perhaps with the quotes of a ban file. Raises ValueError."""
    text = typed.strip()
    if quoted := _QUOTED_LINE.fullmatch(text):
        text = quoted[1].strip()
    if not text or not text.isprintable():
        raise ValueError(f"{typed!r} is not a name; give one subject, FQAN or issuer")
    return parse_name(text)


def check_spelling(name: str, identities: Iterable[str], accounts: Iterable[str]) -> None:
    """Raise ValueError for a subject that is clearly a wrong spelling of one of these, who have any of the accounts."""
    people = dict.fromkeys(map(_key, identities), tuple(accounts))
    if _key(name) not in people:
        _check_near_miss(name, people)


def _check_issuer(name: str, token_issuers: set[_Key]) -> None:
    """Raise ValueError unless `name` is ISSUER or ISSUER,SUBJECT for one of the site's token issuers."""
    issuer, comma, subject = name.partition(",")
    if _key(issuer) not in token_issuers:
        raise ValueError(f"{issuer} is not in tokens.issuers; write ISSUER or ISSUER,SUBJECT, or remove the line")
    if comma and (not subject.strip() or "*" in subject):
        raise ValueError("give one subject after the comma, or the URL alone to ban all of the issuer's tokens")


def _check_near_miss(name: str, mapped: dict[_Key, tuple[str, ...]]) -> None:
    """Raise ValueError for a name that is clearly a wrong spelling of someone in `mapped`."""
    pieces = _key(name)
    # A proxy adds a long number to its owner's name: at the end, or in RFC 2253's order at the start.
    owner = _key(re.sub(r"^(?:/CN=\d{5,})+(?=/)|(?:/CN=\d{5,})+$", "", name))
    if owner in mapped:
        raise ValueError("this is the name of a proxy; leave out the CN that is a number")
    subject, _, last_word = name.rpartition(" ")
    if last_word.split(",")[0] in mapped.get(_key(subject), ()):
        raise ValueError("an account follows the name; leave it out, or put the name in quotes")
    if _key(re.split(r"[\s,;]+/", name)[0]) in mapped:
        raise ValueError("put each name on a line of its own")
    is_partial = len(pieces) == 1 or not any(piece.startswith("cn=") for piece in pieces)
    if is_partial and any(set(pieces) < set(other) for other in mapped):
        raise ValueError(f"{name} is only part of a name; give each name in full, or the name of their authority")


@lru_cache(maxsize=4096)
def _key(name: str) -> _Key:
    """Return the form in which a ban is compared.

    Tools print the parts of a name in opposite orders and group them differently, so a ban ignores both.
    """
    folded = unicodedata.normalize("NFC", name)
    if _is_url(name):
        issuer, _, subject = folded.casefold().partition(",")
        return issuer.strip().rstrip("/"), subject.strip()
    return tuple(sorted(piece.strip().casefold() for piece in attributes(comparable(folded))))


def _is_url(name: str) -> bool:
    return name.lower().startswith(("https://", "http://"))
