"""The syntax tree of RSL."""

from dataclasses import dataclass, field
from typing import TypeAlias

from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class Place:
    line: int
    column: int

    def error(self, cause: Cause, message: str, attribute: str = "") -> JobError:
        return JobError(cause, f"line {self.line}, column {self.column}: {message}", attribute)


@dataclass(frozen=True)
class Variable:
    name: "Text"
    default: "Text | None"
    place: Place = field(compare=False)


@dataclass(frozen=True)
class Concatenation:
    parts: "tuple[str | Variable, ...]"


Text: TypeAlias = str | Variable | Concatenation
Value: TypeAlias = "Text | tuple[Value, ...]"


@dataclass(frozen=True)
class Relation:
    attribute: str
    operator: str
    values: tuple[Value, ...]
    place: Place = field(compare=False)

    @property
    def key(self) -> str:
        return canonical(self.attribute)


@dataclass(frozen=True)
class Boolean:
    operator: str  # "&", "|" or "+"
    terms: "tuple[Specification, ...]"
    place: Place = field(compare=False)


Specification: TypeAlias = Relation | Boolean


def canonical(attribute: str) -> str:
    """Attribute names ignore case and underscores."""
    return attribute.replace("_", "").lower()


def quote(text: str) -> str:
    """The RSL literal that stands for exactly this text."""
    return '"' + text.replace('"', '""') + '"'


def as_json(node: "Specification | Value") -> object:
    match node:
        case Boolean():
            return {"op": node.operator, "terms": as_json_list(node.terms)}
        case Relation():
            return {"attribute": node.attribute, "op": node.operator, "values": as_json_list(node.values)}
        case Variable():
            return {"var": as_json(node.name)} | ({} if node.default is None else {"default": as_json(node.default)})
        case Concatenation():
            *leading, nested = as_json_list(node.parts)
            for part in reversed(leading):
                nested = {"concat": [part, nested]}
            return nested
        case tuple():
            return as_json_list(node)
        case str():
            return node


def as_json_list(nodes: "tuple[Specification | Value, ...]") -> list[object]:
    return [as_json(node) for node in nodes]
