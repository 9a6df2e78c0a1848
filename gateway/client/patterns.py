"""Outputs that are globs, such as `out/*.txt` or `**/*.log`. They match as with Python's `glob`."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile


def is_glob(name: str) -> bool:
    return re.search(r"[*?[]", name) is not None


def fixed_folder(name: str) -> str:
    """Return the folder that holds all that an output can match. It is "" for the job's directory."""
    return "/".join(takewhile(lambda part: not is_glob(part), name.split("/")[:-1]))


def covers(pattern: str, name: str) -> bool:
    """Return whether the pattern matches the path, or a folder that holds it."""
    words, parts = pattern.split("/"), name.split("/")
    if words[-1] == "**":
        words[-1] = "*"
    reached = {0}  # how many of the parts the pattern so far can have used
    for word in words:
        if word == "**":
            for used in range(len(parts)):
                if used in reached and not parts[used].startswith("."):
                    reached.add(used + 1)
        else:
            reached = {used + 1 for used in reached if used < len(parts) and _matches(word, parts[used])}
    return bool(reached)


def _matches(word: str, part: str) -> bool:
    return fnmatchcase(part, word) and (word.startswith(".") or not part.startswith("."))
