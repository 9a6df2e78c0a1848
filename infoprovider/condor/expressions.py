"""Parse requirements, and evaluate them on partly known machines. Importing this loads the bindings.

Their text is in the old syntax, as in a submit description, where only `\\"` is an escape.
"""

import re
from collections.abc import Mapping

import classad2

from infoprovider.model.summary import Value

VOLATILE = re.compile(r"\b(?:(?:time|random|eval|formatTime)\(|CurrentTime\b)", re.IGNORECASE)
"""Matches the parts of an expression that may have another value later, or that read attributes without naming them."""

_TO_REWRITE = re.compile(rf'"(?:\\.|[^"\\])*"|(?P<scope>\btarget\.)|(?P<volatile>{VOLATILE.pattern})', re.IGNORECASE)


def printed(text: str) -> str:
    """Return the expression as HTCondor prints it: on one line, without comments, safe to put in brackets.

    Raises ValueError if the text is not one whole expression.
    """
    line = " ".join(text.splitlines())
    # People paste values out of submit files, where \" stood for ".
    for candidate in (line, line.replace('\\"', '"')):
        result = _reprint(candidate)
        # The parser stops without complaint at what it cannot read, so see whether it gets past the end.
        if result and _reprint(f"({candidate}) && ({result})") == f"({result}) && ({result})":
            return result
    raise ValueError(f"{line[:200]!r} is not a ClassAd expression")


def ad_of(expressions: Mapping[str, str]) -> classad2.ClassAd:
    """Build an ad from the text of each attribute's expression."""
    lines = "\n".join(f"{name} = {text}" for name, text in expressions.items())
    return classad2.parseOne(lines + "\n", classad2.ParserType.Old)


def tree(expression: str) -> classad2.ExprTree:
    """Parse one expression."""
    return ad_of({"X": expression}).lookup("X")


def machine_attributes(job: classad2.ClassAd, expression: classad2.ExprTree) -> dict[str, bool]:
    """Return the lower-case names that the expression uses and the job does not define.

    Each name maps to whether it is ever written with `TARGET.`.
    """
    references = {name.lower() for name in job.externalRefs(expression) if name}  # "" means no references.
    names = (reference.removeprefix("target.") for reference in references)
    return {name: f"target.{name}" in references for name in names}


class Condition:
    """An expression about a machine, which can be tested when only some of the machine's attributes are known."""

    def __init__(self, expression: classad2.ExprTree) -> None:
        self._unscoped = classad2.ExprTree(_TO_REWRITE.sub(_for_flattening, str(expression)))

    def rules_out(self, machine: Mapping[str, Value | None]) -> bool:
        """Return whether no machine with these values can satisfy it, whatever its other attributes are.

        A value of None means that the machine does not have the attribute.
        """
        try:
            verdict = classad2.ClassAd(dict(machine)).flatten(self._unscoped)
        except ValueError:  # The bindings cannot flatten some expressions with an ad inside.
            return False
        return verdict is False or verdict is classad2.Value.Undefined


def _for_flattening(found: re.Match[str]) -> str:
    """Rewrite one match of `_TO_REWRITE` so that the bindings can flatten the expression.

    They fill in only an ad's own attributes, so `TARGET.` is removed. They evaluate at once any part that names no
    unknown attribute, so a volatile part is given one.
    """
    if volatile := found["volatile"]:
        return f"GridgateUnknown + {volatile}" if volatile.endswith("(") else "GridgateUnknown"
    return "" if found["scope"] else found[0]


def _reprint(text: str) -> str:
    return str(ad_of({"X": text}).printOld()).removeprefix("X = ").strip()
