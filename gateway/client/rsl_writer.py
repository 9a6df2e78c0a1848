"""Building the nodes of an RSL tree, and writing them as text."""

from gateway.languages.rsl.tree import Concatenation, Place, Relation, Value, Variable, quote

GENERATED = Place(1, 1)
"""The place of a node that the client made, which is in no file of the user's."""


class Keyword(str):
    """A fixed word of the client's own, which is written without quotes."""


def variable(name: str) -> Variable:
    """Return `$(name)`, which the gateway replaces."""
    return Variable(Keyword(name), None, GENERATED)


def relation_text(relation: Relation) -> str:
    """Return a relation as RSL."""
    # The client's own pairs have no space between them. `Request.rsl` says why that must stay so.
    are_own_pairs = isinstance(relation.attribute, Keyword) and isinstance(relation.values[0], tuple)
    separator = "" if are_own_pairs else " "
    values = separator.join(map(_value_text, relation.values))
    return f"({_value_text(relation.attribute)}{relation.operator}{values})"


def _value_text(value: Value) -> str:
    match value:
        case Keyword():
            return value
        case str():
            return quote(value)
        case Variable(name, default):
            return "$" + _value_text((name,) if default is None else (name, default))
        case Concatenation(parts):
            return " # ".join(map(_value_text, parts))
        case _:
            return f"({' '.join(map(_value_text, value))})"
