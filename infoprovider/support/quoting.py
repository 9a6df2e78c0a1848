"""Quote text as ClassAd and RSL literals, without loading the HTCondor bindings."""

import re

# Escape as little as possible: a recipe is read in the old ClassAd syntax, where only the quote has an escape.
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')


def classad_string(text: str) -> str:
    """Return the text as a ClassAd string literal."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def rsl_string(text: str) -> str:
    """Return the text as an RSL literal. It uses single quotes, so a ClassAd's double quotes stay readable."""
    return "'" + text.replace("'", "''") + "'"


def printable(text: str) -> str:
    """Replace the characters that XML forbids or that would control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in '"\\':
        return "\\" + character
    return "".join(f"\\{byte:03o}" for byte in character.encode())
