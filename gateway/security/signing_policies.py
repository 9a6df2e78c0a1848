"""Which subjects an authority may sign: Globus's `.signing_policy`, IGTF's `.namespaces`, and the site's setting."""

import fnmatch
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cryptography import x509

from gateway.security.names import check_name, comparable, flat_text, subject_text, unescape, with_usual_labels

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
_STATEMENT = re.compile(
    rf"TO\s+Issuer\s+(SELF|{_QUOTED})\s+(PERMIT|DENY)\s+Subject\s+({_QUOTED})(?=\s|$)", re.IGNORECASE
)
_COMMENT_OR_CONTINUATION = re.compile(rf"({_QUOTED})|#.*|\\(?=[ \t\r]*$)", re.MULTILINE)
_POSIX_CLASSES = {
    "[:alnum:]": "A-Za-z0-9",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}


@dataclass(frozen=True)
class Rule:
    """Permits or denies one issuer the subjects that match a pattern."""

    issuer: str  # in comparable form
    subjects: re.Pattern[str]
    permits: bool = True


@dataclass(frozen=True)
class SigningPolicy:
    """The rules from one file, or from the site's setting."""

    source: str  # the name of the file or the setting
    rules: tuple[Rule, ...] = ()
    problem: str = ""  # why it cannot be used, and so allows nothing

    def rules_for(self, issuer: x509.Name) -> list[Rule]:
        name = comparable(subject_text(issuer))
        return [rule for rule in self.rules if rule.issuer == name]

    def allows(self, issuer: x509.Name, subject: x509.Name) -> bool:
        """Return whether a rule permits the subject and none denies it."""
        text = subject_text(subject)
        spellings = {with_usual_labels(text), with_usual_labels(flat_text(subject)), comparable(text)}
        matching = [rule for rule in self.rules_for(issuer) if any(map(rule.subjects.fullmatch, spellings))]
        return bool(matching) and all(rule.permits for rule in matching)


def signing_policy_rules(text: str) -> Iterator[Rule]:
    """Parse a `.signing_policy`. Raises ValueError."""
    words = shlex.split(text, comments=True)
    if len(words) % 3:
        raise ValueError("each line must have three words; put quotes around a name")
    issuer = None
    for keyword, value in zip(words[::3], words[2::3], strict=True):
        match keyword.lower():
            case "access_id_ca":
                issuer = unescape(value)
            case "cond_subjects" if issuer:
                yield from wildcard_rules(issuer, re.findall(r'"([^"]*)"', value) or [value])
            case "pos_rights" if value.lower() == "ca:sign":
                pass
            case _:
                raise ValueError(f"{keyword} {value} is not understood here, and may be meant to forbid something")


def wildcard_rules(issuer: str, patterns: Iterable[str]) -> Iterator[Rule]:
    """Yield a rule for each pattern, in which `*` and `?` are wildcards. Raises ValueError."""
    for pattern in patterns:
        if not pattern.startswith(("/", "*")):
            raise ValueError(f"{pattern!r} can match no name; write it as /O=Site/*")
        expression = fnmatch.translate(with_usual_labels(unescape(pattern)).replace("[", "[[]"))
        yield Rule(comparable(issuer), re.compile(expression, re.IGNORECASE | re.ASCII))


def namespaces_rules(text: str, own_name: str) -> Iterator[Rule]:
    """Parse a `.namespaces`, in which `SELF` stands for `own_name`. Raises ValueError."""
    rest = _COMMENT_OR_CONTINUATION.sub(r"\1", text).strip()
    while rest:
        statement = _STATEMENT.match(rest)
        if statement is None:
            raise ValueError(f'expected TO Issuer "NAME" PERMIT Subject "PATTERN" at {rest.splitlines()[0]!r}')
        issuer, verb, pattern = statement.groups()
        if issuer.upper() == "SELF":
            issuer = own_name
        else:
            issuer = unescape(issuer[1:-1])
            check_name(issuer)
        yield Rule(comparable(issuer), _regular_expression(pattern[1:-1]), permits=verb.upper() == "PERMIT")
        rest = rest[statement.end() :].lstrip()


def _regular_expression(pattern: str) -> re.Pattern[str]:
    """Compile a pattern of a `.namespaces` file, which is a POSIX regular expression. Raises ValueError."""
    if not pattern or pattern[0].isalnum() or pattern.endswith("/*"):
        raise ValueError(f"{pattern!r} can match no name; write a regular expression such as /O=Site/.*")
    expression = with_usual_labels(re.sub(r"(?:\\x[0-9A-Fa-f]{2})+", lambda escapes: unescape(escapes[0]), pattern))
    # IGTF's own files leave the brackets in a name unescaped, so the pattern also matches its own literal text.
    literal = re.escape(expression)
    for posix_class, characters in _POSIX_CLASSES.items():
        expression = expression.replace(posix_class, characters)
    if "[:" in expression:
        raise ValueError(f"{pattern!r} has a character class that is not supported")
    try:
        return re.compile(f"{expression}|{literal}", re.IGNORECASE | re.ASCII | re.DOTALL)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
