"""Replaces the variables and concatenations of a tree by their text."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from gateway.languages.rsl.tree import Boolean, Concatenation, Relation, Specification, Text, Value, Variable
from jobmanagers.faults import Cause, did_you_mean

MAX_GROWTH = 1 << 20  # characters that variables may add to one request
# How many names are searched for a suggestion. The search is slow, and the request chooses how many names there are.
_MAX_COMPARED = 100


def substitute(tree: Specification, symbols: Mapping[str, str], pinned: Mapping[str, str] = {}) -> Specification:
    """Return the tree with only plain text in its values. Raises `JobError`.

    A definition applies from its position to the end of its `&`. Variables in `pinned` cannot be redefined.
    """
    return _Substitution(pinned).specification(tree, ChainMap({**symbols}))


def definitions(tree: Specification, symbols: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the tree itself defines."""
    substitution = _Substitution({})
    substitution.specification(tree, ChainMap({**symbols}))
    return substitution.defined


class _Substitution:
    """One pass over a tree. It records the definitions, and limits how much text the variables add."""

    def __init__(self, pinned: Mapping[str, str]) -> None:
        self._pinned = pinned
        self._growth = 0
        self.defined: dict[str, str] = {}

    def specification(self, node: Specification, scope: ChainMap[str, str]) -> Specification:
        if isinstance(node, Boolean):
            inner = scope.new_child()
            return replace(node, terms=tuple(self.specification(term, inner) for term in node.terms))
        if node.key == "rslsubstitution":
            return replace(node, values=tuple(self._define(pair, node, scope) for pair in node.values))
        return replace(node, values=tuple(self._value(value, scope) for value in node.values))

    def _define(self, pair: Value, relation: Relation, scope: ChainMap[str, str]) -> tuple[str, str]:
        match self._value(pair, scope):
            case (str(name), str(text)) if relation.operator == "=":
                scope[name] = self.defined[name] = text
                return name, text
        raise relation.place.error(Cause.SUBSTITUTION, "rsl_substitution takes '=' and (NAME value) pairs")

    def _value(self, value: Value, scope: ChainMap[str, str]) -> Value:
        if isinstance(value, tuple):
            return tuple(self._value(item, scope) for item in value)
        return self._text(value, scope)

    def _text(self, value: Text, scope: ChainMap[str, str]) -> str:
        if isinstance(value, Concatenation):
            return "".join(self._text(part, scope) for part in value.parts)
        return self._look_up(value, scope) if isinstance(value, Variable) else value

    def _look_up(self, variable: Variable, scope: ChainMap[str, str]) -> str:
        name = self._text(variable.name, scope)
        if (text := self._pinned.get(name, scope.get(name))) is not None:
            self._growth += len(text)
            if self._growth > MAX_GROWTH:
                message = f"variables add more than {MAX_GROWTH} characters to the request"
                raise variable.place.error(Cause.SUBSTITUTION, message)
            return text
        if variable.default is not None:
            return self._text(variable.default, scope)
        suggestion = did_you_mean(name[:40], islice(scope, _MAX_COMPARED))
        raise variable.place.error(Cause.SUBSTITUTION, f"$({name[:80]}) is not defined{suggestion}")
