"""The versions in the names of runtime environments, such as `APPS/FOO-1.2`, by ARC's rules."""

import re


def split_version(name: str) -> tuple[str, str]:
    """Split a name at the first dash before a digit. The version is "" if there is none."""
    base, *version = re.split(r"-(?=[0-9])", name, maxsplit=1)
    return base, "".join(version)


def compare_versions(left: str, operator: str, right: str) -> bool:
    """Apply one of ==, !=, <, <=, > and >=. Only the same text is equal."""
    if left == right:
        return operator in ("==", "<=", ">=")
    if operator.startswith(">"):
        return is_newer(left, right)
    if operator.startswith("<"):
        return is_newer(right, left)
    return operator == "!="


def is_newer(version: str, other: str) -> bool:
    """Compare the numbers between dots and dashes. If a part differs and is not a number, neither version is newer."""
    if not version or not other:
        return bool(version)
    parts, other_parts = re.findall(r"[^.-]+", version), re.findall(r"[^.-]+", other)
    other_parts += ["0"] * (len(parts) - len(other_parts))
    for part, other_part in zip(parts, other_parts, strict=False):
        if part == other_part:
            continue
        if not re.fullmatch(r"[0-9]{1,18} [0-9]{1,18}", f"{part} {other_part}"):
            return False
        if int(part) != int(other_part):
            return int(part) > int(other_part)
    return False
