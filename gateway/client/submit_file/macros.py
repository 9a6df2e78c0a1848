"""The variables of an HTCondor submit file, and its two ways of writing a list of words."""

import os
import re
from collections.abc import Mapping

MAX_CHARACTERS = 1 << 20  # that expanding may give for one job
_MAX_DEPTH = 50
_USE = re.compile(r"\$\$\(|\$(\w*)\(((?:[^()]|\([^()]*\))*)\)")
_NEW_WORD = re.compile(r"(?:[^\s']+|'[^']*')+|'", re.ASCII)  # To HTCondor, a no-break space is part of a word.


class Macros:
    """Expands macros. `used` collects the names that some value has referred to."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._expanded = {"dollar": "$"}
        self._size = 0
        self.used: set[str] = set()

    def expand(self, text: str, depth: int = 0) -> str:
        """Return the text with its macros replaced. Raises ValueError."""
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
        key = name.strip().lower()
        if key not in self._expanded:
            if key not in self._values and has_default:
                return self.expand(default, depth + 1)
            if key not in self._values:
                # It may be a macro of HTCondor's configuration. To treat it as empty would hide a mistake.
                raise ValueError(f"$({name}) is not defined; write $({name}:) if it may be empty")
            self._expanded[key] = self.expand(self._values[key], depth + 1)
        self.used.add(key)
        return self._expanded[key]

    def _counted(self, text: str) -> str:
        """Return the text, after counting it against `MAX_CHARACTERS`."""
        self._size += len(text)
        if self._size > MAX_CHARACTERS:
            raise ValueError(f"its macros come to more than {MAX_CHARACTERS} characters")
        return text


def split_arguments(text: str) -> list[str]:
    """Split `arguments` into words. A leading double quote means the new syntax. Raises ValueError."""
    if text.startswith('"'):
        return _new_words(text)
    if re.search(r'(?<!\\)"', text):
        raise ValueError('write a double quote as \\", or put the whole value in double quotes')
    return re.findall(r"\S+", text.replace('\\"', '"'), re.ASCII)


def split_environment(text: str) -> dict[str, str]:
    """Split `environment` into variables. A leading double quote means the new syntax. Raises ValueError."""
    if text.startswith('"'):
        entries = _new_words(text)
    else:
        entries = [entry.lstrip() for entry in text.split(";") if entry.strip()]
    for entry in entries:
        if entry and "=" not in entry:
            raise ValueError(f"{entry!r} is not NAME=value")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _new_words(text: str) -> list[str]:
    """Split a value that is in HTCondor's new syntax."""
    if not re.fullmatch(r'"(?:[^"]|"")*"', text):
        raise ValueError('it must end at its closing double quote; write a double quote inside it as ""')
    words = []
    for word in _NEW_WORD.findall(text[1:-1].replace('""', '"')):
        if word == "'":
            raise ValueError("a single quote is never closed; write one inside single quotes as ''")
        words.append(re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word))
    return words
