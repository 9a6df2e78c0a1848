"""HTCondor's two ways of writing a list of words, for `arguments` and `environment`."""

import re

_NEW_WORD = re.compile(r"(?:[^\s']+|'[^']*')+|'", re.ASCII)  # To HTCondor, a no-break space is part of a word.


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
        entries = [entry.lstrip() for entry in re.split("[;\n]", text) if entry.strip()]
    for entry in entries:
        if "=" not in entry[1:]:
            raise ValueError(f"{entry[:60]!r} is not NAME=value")
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in entries)}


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
