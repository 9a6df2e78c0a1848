"""The syntax tree of RSL."""

from dataclasses import dataclass, field
from typing import TypeAlias

from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class Place:
    """A position in the request's text, counted from 1."""

    line: int
    column: int

    def error(self, cause: Cause, message: str, attribute: str = "") -> JobError:
        return JobError(cause, f"line {self.line}, column {self.column}: {message}", attribute)


@dataclass(frozen=True)
class Variable:
    """`$(name)` or `$(name default)`."""

    name: "Text"
    default: "Text | None"
    place: Place = field(compare=False)


@dataclass(frozen=True)
class Concatenation:
    """Parts that are joined into one value, as in `$(HOME) # "/bin"`."""

    parts: "tuple[str | Variable, ...]"


Text: TypeAlias = str | Variable | Concatenation
Value: TypeAlias = "Text | tuple[Value, ...]"


@dataclass(frozen=True)
class Relation:
    """`(attribute = values)`, or the same with another comparison."""

    attribute: str
    operator: str
    values: tuple[Value, ...]
    place: Place = field(compare=False)

    @property
    def key(self) -> str:
        return canonical(self.attribute)


@dataclass(frozen=True)
class Boolean:
    """A list of terms: all of them (`&`), a choice of them (`|`), or a multi-request (`+`)."""

    operator: str  # "&", "|" or "+"
    terms: "tuple[Specification, ...]"
    place: Place = field(compare=False)


Specification: TypeAlias = Relation | Boolean


def canonical(attribute: str) -> str:
    """Return the form in which attribute names are compared: lower case, with no underscores."""
    return attribute.replace("_", "").lower()


def quote(text: str) -> str:
    """Return the RSL literal for exactly this text."""
    return '"' + text.replace('"', '""') + '"'


def as_json(node: "Specification | Value") -> object:
    """Return a tree as lists, dictionaries and strings. A concatenation becomes nested pairs."""
    match node:
        case Boolean():
            return {"op": node.operator, "terms": [as_json(term) for term in node.terms]}
        case Relation():
            return {"attribute": node.attribute, "op": node.operator, "values": as_json(node.values)}
        case Variable():
            return {"var": as_json(node.name)} | ({} if node.default is None else {"default": as_json(node.default)})
        case Concatenation():
            *leading, nested = map(as_json, node.parts)
            for part in reversed(leading):
                nested = {"concat": [part, nested]}
            return nested
        case tuple():
            return [as_json(value) for value in node]
        case str():
            return node
