"""Typed access to the attributes of one job."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from gateway.languages.rsl.tree import Relation, Specification, Value, canonical
from jobmanagers.faults import Cause, JobError, did_you_mean


class Attributes:
    """The attributes of one job, from a tree whose variables have been substituted.

    Each reader raises `JobError` if the value has the wrong shape. Pass names with their underscores, because error
    messages show them as passed.
    """

    def __init__(self, tree: Specification, known: Collection[str]) -> None:
        names = {canonical(name): name for name in known}
        self._relations: dict[str, list[Relation]] = defaultdict(list)
        for relation in relations(tree):
            name = names.get(relation.key)
            if name is None:
                message = f"unknown attribute {relation.attribute[:60]!r}{did_you_mean(relation.attribute[:60], known)}"
                raise relation.place.error(Cause.UNKNOWN_ATTRIBUTE, message)
            self._relations[name].append(relation)

    def __contains__(self, name: str) -> bool:
        return bool(self._relations.get(name))

    def override(self, later: "Attributes") -> None:
        """Replace the attributes that `later` also has, and add its others."""
        self._relations |= {name: given for name, given in later._relations.items() if given}

    def values(self, name: str) -> tuple[Value, ...]:
        """Return the values of an attribute that may be repeated only with the same values."""
        given = self._equations(name)
        for relation in given:
            if relation.values != given[0].values:
                message = f"{name} was already given another value on line {given[0].place.line}"
                raise relation.place.error(Cause.WRONG_SHAPE, message, name)
        return given[0].values if given else ()

    def all_values(self, name: str) -> list[Value]:
        """Return the values of an attribute that may be repeated to add more values."""
        return [value for relation in self._equations(name) for value in relation.values]

    def text(self, name: str) -> str | None:
        """Return the attribute's single value, or None if it is absent."""
        match self.values(name):
            case ():
                return None
            case (str(text),):
                return text
        raise self.wrong_shape(name, "one value; put it in quotes if it has spaces")

    def words(self, name: str, *, once: bool = False) -> tuple[str, ...]:
        """Return a flat list of values. With `once`, repeating the attribute may not add values."""
        values = self.values(name) if once else self.all_values(name)
        words = tuple(value for value in values if isinstance(value, str))
        if len(words) != len(values):
            raise self.wrong_shape(name, "values with no brackets around them")
        return words

    def pairs(self, name: str, form: str, *, second_optional: bool = False) -> tuple[tuple[str, str], ...]:
        """Return a list of `(first second)` values. `form` shows such a pair in an error message."""

        def pair(value: Value) -> tuple[str, str]:
            match value:
                case (str(first), str(second)):
                    return first, second
                case (str(first),) if second_optional:
                    return first, ""
            raise self.wrong_shape(name, f"{form} pairs; put a value in quotes if it has spaces")

        return tuple(map(pair, self.all_values(name)))

    def number(self, name: str, minimum: int = 0) -> int | None:
        if (text := self.text(name)) is None:
            return None
        digits = re.fullmatch(r"\s*([0-9]{1,9})\s*", text)
        if not digits or int(digits[1]) < minimum:
            raise self.bad_value(name, f"must be a whole number from {minimum} to 999999999, not {text[:60]!r}")
        return int(digits[1])

    def choice(self, name: str, options: Collection[str]) -> str | None:
        """Return which of the options the attribute has, in lower case, or None if it is absent."""
        if (text := self.text(name)) is None:
            return None
        if text.lower() not in options:
            raise self.bad_value(name, f"must be {' or '.join(options)}, not {text[:60]!r}")
        return text.lower()

    def flag(self, name: str) -> bool:
        return self.choice(name, ("yes", "no")) == "yes"

    def wrong_shape(self, name: str, wanted: str) -> JobError:
        return self.error(name, Cause.WRONG_SHAPE, f"takes {wanted}")

    def bad_value(self, name: str, problem: str) -> JobError:
        return self.error(name, Cause.BAD_VALUE, problem)

    def error(self, name: str, cause: Cause, problem: str) -> JobError:
        return self._relations[name][0].place.error(cause, f"{name} {problem}", name)

    def _equations(self, name: str) -> list[Relation]:
        """Return the attribute's relations. Raises `JobError` if one has an operator other than `=`."""
        given = self._relations.get(name, [])
        for relation in given:
            if relation.operator != "=":
                raise relation.place.error(Cause.SYNTAX, f"{name} must be given with '=', not '{relation.operator}'")
        return given


def relations(tree: Specification) -> Iterator[Relation]:
    """Yield the relations of one job. Raises `JobError` for a choice or a multi-request, which a broker must split."""
    if isinstance(tree, Relation):
        yield tree
    elif tree.operator == "&":
        for term in tree.terms:
            yield from relations(term)
    elif tree.operator == "|":
        raise tree.place.error(Cause.SYNTAX, "a job cannot hold a choice ('|'); to accept several platforms, list them")
    else:
        raise tree.place.error(Cause.SYNTAX, "a multi-request ('+') must be submitted one job at a time")
