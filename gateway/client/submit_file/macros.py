"""The variables of an HTCondor submit file, and its two ways of writing a list of words."""

import os
import re
from collections.abc import Mapping

MAX_CHARACTERS = 1 << 20  # that expanding may give for one job
_MAX_DEPTH = 50
_USE = re.compile(r"\$\$\(|\$(\w*)\(((?:[^()]|\([^()]*\))*)\)")
_NEW_WORD = re.compile(r"(?:[^\s']+|'[^']*')+|'", re.ASCII)  # To HTCondor, a no-break space is part of a word.


class Macros:
    """Raises ValueError. `used` collects the names that some value has referred to."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._expanded = {"dollar": "$"}
        self._size = 0
        self.used: set[str] = set()

    def expand(self, text: str, depth: int = 0) -> str:
        if depth > _MAX_DEPTH:
            raise ValueError("a macro is defined by itself")
        return _USE.sub(lambda use: self._counted(self._replacement(use, depth)), text)

    def _replacement(self, use: re.Match[str], depth: int) -> str:
        function, inner = use.groups()
        if function is None:
            return use[0]  # HTCondor fills $$(...) in from the machine.
        name, has_default, default = inner.partition(":")
        if function.upper() == "ENV":
            return os.environ.get(name, default)
        if function:
            raise ValueError(f"${function}() is not supported")
        if (key := name.strip().lower()) not in self._expanded:
            if key not in self._values and has_default:
                return self.expand(default, depth + 1)
            if key not in self._values:
                # It may be one of HTCondor's configuration, which would silently be lost.
                raise ValueError(f"$({name}) is not defined; write $({name}:) if it may be empty")
            self._expanded[key] = self.expand(self._values[key], depth + 1)
        self.used.add(key)
        return self._expanded[key]

    def _counted(self, text: str) -> str:
        self._size += len(text)
        if self._size > MAX_CHARACTERS:
            raise ValueError(f"its macros come to more than {MAX_CHARACTERS} characters")
        return text


def split_arguments(text: str) -> list[str]:
    """In the new syntax if it starts with a double quote, and otherwise in the old. Raises ValueError."""
    if text.startswith('"'):
        return _new_words(text)
    if re.search(r'(?<!\\)"', text):
        raise ValueError('write a double quote as \\", or put the whole value in double quotes')
    return re.findall(r"\S+", text.replace('\\"', '"'), re.ASCII)


def split_environment(text: str) -> dict[str, str]:
    """Raises ValueError."""
    entries = _new_words(text) if text.startswith('"') else [each.lstrip() for each in text.split(";") if each.strip()]
    if bare := next((each for each in entries if "=" not in each), None):
        raise ValueError(f"{bare!r} is not NAME=value")
    return {name: value for name, _, value in (each.partition("=") for each in entries)}


def _new_words(text: str) -> list[str]:
    if not re.fullmatch(r'"(?:[^"]|"")*"', text):
        raise ValueError('it must end at its closing double quote; write a double quote inside it as ""')
    words = []
    for word in _NEW_WORD.findall(text[1:-1].replace('""', '"')):
        if word == "'":
            raise ValueError("a single quote is never closed; write one inside single quotes as ''")
        words.append(re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word))
    return words
