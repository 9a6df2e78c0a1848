"""Taking attributes out of a job's RSL, so that other values can take their place."""

from collections.abc import Callable, Collection
from dataclasses import replace

from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.tree import Concatenation, Relation, Value, Variable, canonical, quote


def has_attribute(rsl: str, attribute: str) -> bool:
    return any(each.key == canonical(attribute) for each in relations(parse(rsl)))


def without(rsl: str, attributes: Collection[str], is_replaced: Callable[[str, str], bool] = lambda *_: False) -> str:
    """Return the RSL without these attributes, and without the `condorsubmit` pairs that `is_replaced` picks.

    What stays keeps its line, so that the gateway's messages still point at the user's file.
    """
    keys = set(map(canonical, attributes))
    given = list(relations(parse(rsl)))
    kept = [_without_pairs(each, is_replaced) for each in given if each.key not in keys]
    if kept == given:
        return rsl
    pieces, line = ["&"], 1
    for each in kept:
        gap = "\n" * (each.place.line - line)
        pieces.append(f"{gap}({quote(each.attribute)}{each.operator}{' '.join(map(_text, each.values))})")
        line += pieces[-1].count("\n")
    return "".join(pieces)


def _without_pairs(relation: Relation, is_replaced: Callable[[str, str], bool]) -> Relation:
    def stays(pair: Value) -> bool:
        match pair:
            case (str(command), value):
                return not is_replaced(command.strip().lower(), value if isinstance(value, str) else "")
        return True

    if relation.key != "condorsubmit":
        return relation
    return replace(relation, values=tuple(filter(stays, relation.values)))


def _text(value: Value) -> str:
    match value:
        case str():
            return quote(value)
        case Variable(name, None):
            return f"$({_text(name)})"
        case Variable(name, default) if default is not None:
            return f"$({_text(name)} {_text(default)})"
        case Concatenation(parts):
            return " # ".join(map(_text, parts))
    assert isinstance(value, tuple)
    return f"({' '.join(map(_text, value))})"
