"""The ban file: people, certificate authorities, token subjects and token issuers that the site shuts out."""

import errno
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gateway.security.gridmap import QUOTED, GridMap, check_encoding, numbered_lines
from gateway.security.names import attributes, check_name, comparable, from_commas, unescape

# A quoted name may be followed by accounts, so that a line of the grid-mapfile can be pasted.
_QUOTED_LINE = re.compile(rf"{QUOTED}[\w.@$,\s-]*(?:#.*)?")
_OPENSSL_PREFIX = re.compile(r"^(?:subject|issuer) ?= ?")

_Key = tuple[str, ...]


@dataclass(frozen=True)
class Bans:
    """The entries of the ban file, in the form in which they are compared."""

    keys: frozenset[_Key] = frozenset()
    unmatched: tuple[int, ...] = ()  # the lines whose name is neither in the grid-mapfile nor an installed authority

    def reason(self, identity: str, authorities: Iterable[str] = ()) -> str:
        """Return why the identity is banned, or "". `authorities` are the issuers in its certificate chain."""
        if not self.keys:
            return ""
        if _key(identity) in self.keys:
            return f"{identity} is banned from this site"
        issuers = [identity.partition(",")[0]] if _is_url(identity) else authorities
        for issuer in issuers:
            if _key(issuer) in self.keys:
                return f"{issuer}, which vouches for {identity}, is banned from this site"
        return ""


def read_bans(path: Path, gridmap: GridMap, authorities: Collection[str], token_issuers: Collection[str]) -> Bans:
    """Read the ban file. Raises OSError for a line that can match nobody: skipping it would let a banned user in."""
    mapped = {_key(subject): accounts for subject, accounts in gridmap.accounts.items()}
    known = {*mapped, *map(_key, authorities)}
    keys: set[_Key] = set()
    unmatched = []
    for number, line in numbered_lines(path):
        try:
            check_encoding(line)
            names = _possible_names(line)
            line_keys = set(map(_key, names))
            if _is_url(names[0]):
                _check_issuer(names[0], token_issuers)
            elif known.isdisjoint(line_keys):
                _check_near_miss(names[0], mapped)
                unmatched.append(number)
        except ValueError as error:
            raise OSError(errno.EINVAL, f"line {number}: {error}", str(path)) from None
        keys |= line_keys
    return Bans(frozenset(keys), tuple(unmatched))


def _possible_names(line: str) -> list[str]:
    """Return each name that a line may mean. Without quotes, a `#` may start a comment or be part of the name."""
    if quoted := _QUOTED_LINE.fullmatch(line):
        return [_parse_name(quoted[1].strip())]
    if line.startswith('"'):
        raise ValueError('expected "/O=Site/CN=Subject in quotes", one on each line')
    ends = [comment.start() for comment in re.finditer(r"(?<![\s=])\s+#", line)]
    first, *others = (line[:end] for end in [*ends, len(line)])
    names = [_parse_name(first)]
    for text in others:
        with suppress(ValueError):
            names.append(_parse_name(text))
    return names


def _parse_name(text: str) -> str:
    """Parse one name: a token issuer's URL, or a distinguished name with slashes or commas. Raises ValueError."""
    text = _OPENSSL_PREFIX.sub("", text)
    if _is_url(text):
        return unescape(text)
    name = unescape(text) if text.startswith("/") else from_commas(text)
    check_name(name)
    return name


def _check_issuer(name: str, token_issuers: Collection[str]) -> None:
    """Raise ValueError unless `name` is ISSUER or ISSUER,SUBJECT for one of the site's token issuers."""
    issuer, comma, subject = name.partition(",")
    if _key(issuer) not in map(_key, token_issuers):
        raise ValueError(f"{issuer} is not in tokens.issuers; write ISSUER or ISSUER,SUBJECT, or remove the line")
    if comma and (not subject.strip() or "*" in subject):
        raise ValueError("give one subject after the comma, or the URL alone to ban all of the issuer's tokens")


def _check_near_miss(name: str, mapped: dict[_Key, tuple[str, ...]]) -> None:
    """Raise ValueError for a name that is clearly a wrong spelling of someone in the grid-mapfile."""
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
