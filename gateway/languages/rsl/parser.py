"""Reads RSL text into a tree.

What Globus's parser accepts gives the same tree here, except where that parser silently drops or splits text. What it
rejects is accepted if only one reading is possible: a fragment without `&`, an empty value, `*.txt`.
"""

import re
from bisect import bisect_right

from gateway.languages.rsl.tree import Boolean, Concatenation, Place, Relation, Specification, Text, Value, Variable
from jobmanagers.faults import Cause, JobError

MAX_SIZE = 1 << 20  # bytes
MAX_DEPTH = 32
MAX_PARTS = 256  # of a concatenation and those around it, because the printed tree nests once for each part

_GAP = re.compile(r"(?:\s+|\(\*.*?\*\))*", re.DOTALL | re.ASCII)
_WORD = re.compile(r"""\+?[^\s+&|=!<>()"'^$#][^\s=!<>()"'^$#]*""", re.ASCII)
_COMPARISON = re.compile(r"[!<>]?=|[<>]")
_LINE_END = re.compile(r"\r\n?|\n")
_QUOTES = ('"', "'", "^")


def decode(data: bytes) -> str:
    """Decode the bytes of a request as UTF-8. Raises `JobError` if they are too long or not UTF-8."""
    if len(data) > MAX_SIZE:
        raise JobError(Cause.SYNTAX, f"the request is longer than the limit of {MAX_SIZE} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        lines = _LINE_END.split(error.object[: error.start].decode())
        place = Place(len(lines), len(lines[-1]) + 1)
        raise place.error(Cause.SYNTAX, "this is not UTF-8 text; save the request as UTF-8") from None


def parse(text: str) -> Specification:
    """Parse RSL text. Raises `JobError` with the line and column of a syntax error."""
    return _Parser(text.removeprefix("\ufeff").replace("\r\n", "\n")).request()


class _Parser:
    """A recursive-descent parser for one request."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._offset = 0
        self._open_brackets: list[int] = []  # the offsets of brackets that are not yet closed
        self._joined = 0  # the number of earlier parts in the concatenations that are being read
        self._line_starts = [0, *(line_end.end() for line_end in _LINE_END.finditer(text))]

    def request(self) -> Specification:
        if "\0" in self._text:
            raise self._error("a NUL character cannot be part of a request", self._text.index("\0"))
        specification = self._specification()
        if self._peek() == ")":
            raise self._error("this ')' closes nothing")
        if self._peek():
            raise self._unexpected("'(' or the end of the request")
        return specification

    def _specification(self) -> Specification:
        first = self._peek()
        place = self._place(self._offset)
        if first in ("&", "|", "+"):
            self._offset += 1
            return Boolean(first, self._terms(), place)
        if first not in ("(", ")", ""):
            return self._relation(place)
        terms = self._terms()
        return terms[0] if self._open_brackets and len(terms) == 1 else Boolean("&", terms, place)

    def _terms(self) -> tuple[Specification, ...]:
        terms = []
        while self._peek() == "(":
            self._open_bracket()
            if self._peek() != ")":
                terms.append(self._specification())
            self._close_bracket()
        return tuple(terms)

    def _relation(self, place: Place) -> Relation:
        attribute = self._literal()
        if attribute is None:
            raise self._unexpected("the name of an attribute")
        self._peek()
        comparison = _COMPARISON.match(self._text, self._offset)
        if not comparison:
            raise self._unexpected(f"'=' after {attribute[:40]!r}")
        self._offset = comparison.end()
        return Relation(attribute, comparison[0], self._values(), place)

    def _values(self) -> tuple[Value, ...]:
        values: list[Value] = []
        while (character := self._peek()) not in (")", ""):
            if character == "(":
                self._open_bracket()
                values.append(self._values())
                self._close_bracket()
            else:
                values.append(self._concatenation())
        return tuple(values)

    def _concatenation(self) -> Text:
        """Read one value. Its parts are joined by `#`, or by touching a variable."""
        parts = [self._part()]
        while True:
            end = self._offset
            character = self._peek()
            if character == "#":
                self._offset += 1
                self._peek()
            elif self._offset != end or not (character in ("$", *_QUOTES) or _WORD.match(self._text, end)):
                self._joined -= len(parts) - 1
                return parts[0] if len(parts) == 1 else Concatenation(tuple(parts))
            elif character != "$" and isinstance(parts[-1], str):
                raise self._error(
                    "a quoted value touches another value: put a space or '#' between them "
                    "(inside quotes, write the quote twice; a backslash escapes nothing)"
                )
            self._joined += 1
            if self._joined == MAX_PARTS:
                raise self._error(f"more than {MAX_PARTS} parts are joined into one value")
            parts.append(self._part())

    def _part(self) -> str | Variable:
        if self._text.startswith("$", self._offset):
            return self._variable()
        literal = self._literal()
        if literal is not None:
            return literal
        if (character := self._peek()) in ("(", ")", ""):
            raise self._unexpected("a value")
        raise self._error(f"{character!r} cannot stand here; put the value in quotes, or add a missing ')' before it")

    def _variable(self) -> Variable:
        start = self._offset
        self._offset += 1
        if self._peek() != "(":
            raise self._error("'$' must begin a variable, written $(NAME); put any other '$' in quotes", start)
        self._open_bracket()
        self._peek()
        name = self._concatenation()
        default = None if self._peek() in (")", "") else self._concatenation()
        self._close_bracket()
        return Variable(name, default, self._place(start))

    def _literal(self) -> str | None:
        """Read a bare word or a quoted string, or return None if neither starts here."""
        if word := _WORD.match(self._text, self._offset):
            self._offset = word.end()
            return word[0]
        if not self._text.startswith(_QUOTES, self._offset):
            return None
        # After `^`, the next character is the delimiter.
        start = self._offset + 1 if self._text[self._offset] == "^" else self._offset
        delimiter = self._text[start : start + 1]
        end = self._text.find(delimiter, start + 1)
        while end >= 0 and self._text.startswith(delimiter, end + 1):
            end = self._text.find(delimiter, end + 2)
        if end < 0:
            raise self._error("this quote is never closed")
        self._offset = end + 1
        return self._text[start + 1 : end].replace(delimiter * 2, delimiter)

    def _open_bracket(self) -> None:
        if len(self._open_brackets) == MAX_DEPTH:
            raise self._error(f"brackets are nested more than {MAX_DEPTH} deep")
        self._open_brackets.append(self._offset)
        self._offset += 1

    def _close_bracket(self) -> None:
        if not self._peek():
            raise self._error("this '(' is never closed", self._open_brackets[-1])
        if self._peek() != ")":
            raise self._unexpected("')'")
        self._open_brackets.pop()
        self._offset += 1

    def _peek(self) -> str:
        """Skip white space and comments, and return the next character, or "" at the end."""
        gap = _GAP.match(self._text, self._offset)
        assert gap
        self._offset = gap.end()
        if self._text.startswith("(*", self._offset):
            raise self._error("this comment is never closed with '*)'")
        return self._text[self._offset : self._offset + 1]

    def _unexpected(self, wanted: str) -> JobError:
        found = self._text[self._offset : self._offset + 20].partition("\n")[0]
        return self._error(f"expected {wanted}, but found {repr(found) if found else 'the end of the request'}")

    def _error(self, message: str, offset: int | None = None) -> JobError:
        return self._place(self._offset if offset is None else offset).error(Cause.SYNTAX, message)

    def _place(self, offset: int) -> Place:
        line = bisect_right(self._line_starts, offset)
        return Place(line, offset - self._line_starts[line - 1] + 1)
