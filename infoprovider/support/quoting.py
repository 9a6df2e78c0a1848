"""Machines' text as ClassAd and RSL literals, for processes that do not load the bindings."""

import re

# As little as can be: a recipe is read in the old ClassAd syntax, whose only escape is that of the quote.
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')


def classad_string(text: str) -> str:
    """A string literal for a ClassAd expression."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def rsl_string(text: str) -> str:
    """A single-quoted RSL literal, in which the double quotes of a ClassAd expression stay readable."""
    return "'" + text.replace("'", "''") + "'"


def printable(text: str) -> str:
    """The text without the characters that XML forbids or a terminal obeys."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in '"\\':
        return "\\" + character
    return "".join(f"\\{byte:03o}" for byte in character.encode())
