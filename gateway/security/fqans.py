"""FQANs, which name a VO's groups and roles, such as /atlas/Role=pilot, and the patterns that sites match them with."""

import re
from fnmatch import fnmatchcase

_FQAN = re.compile(r"((?:/[^/=,\s]+)+)(?:/Role=([^/=,\s]+))?(?:/Capability=([^/=,\s]+))?")
_PATTERN = re.compile(r"(?:\*|/[^/=,\s]+)(?:/(?:Role=|Capability=)?[^/=,\s]+)*")


def long_form(fqan: str) -> str:
    """Return the FQAN with both its role and its capability. Raises ValueError if the text is no FQAN."""
    parts = _FQAN.fullmatch(fqan)
    if not parts or not fqan.isprintable():
        raise ValueError(f"{fqan[:200]!r} is not an FQAN")
    group, role, capability = parts.groups(default="NULL")
    return f"{group}/Role={role}/Capability={capability}"


def vo_of(fqan: str) -> str:
    return fqan.removeprefix("/").partition("/")[0]


def is_pattern(text: str) -> bool:
    """Return whether the text is an FQAN, perhaps with wildcards. A certificate's subject never is."""
    return bool(_PATTERN.fullmatch(text))


def matches(pattern: str, fqan: str) -> bool:
    """Return whether a shell pattern matches an FQAN in its long form, or without the parts that are NULL."""
    with_role = fqan.removesuffix("/Capability=NULL")
    return any(fnmatchcase(form, pattern) for form in (fqan, with_role, with_role.removesuffix("/Role=NULL")))
