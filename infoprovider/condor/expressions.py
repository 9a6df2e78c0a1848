"""Reading requirements, and judging them on machines that are only partly known. Importing this loads the bindings.

Their text is in the old syntax, as in a submit description, where only `\\"` is an escape.
"""

import re
from collections.abc import Mapping

import classad2

from infoprovider.model.summary import Value

VOLATILE = re.compile(r"\b(?:(?:time|random|eval|formatTime)\(|CurrentTime\b)", re.IGNORECASE)
"""What may have another value later, or reads attributes that it does not name."""

_TO_REWRITE = re.compile(rf'"(?:\\.|[^"\\])*"|(?P<scope>\btarget\.)|(?P<volatile>{VOLATILE.pattern})', re.IGNORECASE)


def printed(text: str) -> str:
    """The expression as HTCondor prints it: on one line, without comments, safe to put in brackets.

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
    lines = "\n".join(f"{name} = {text}" for name, text in expressions.items())
    return classad2.parseOne(lines + "\n", classad2.ParserType.Old)


def tree(expression: str) -> classad2.ExprTree:
    return ad_of({"X": expression}).lookup("X")


def machine_attributes(job: classad2.ClassAd, expression: classad2.ExprTree) -> dict[str, bool]:
    """The names, in lower case, that the job does not define. Each is true if it is ever written with `TARGET.`."""
    references = {name.lower() for name in job.externalRefs(expression) if name}  # Of none, the bindings list "".
    names = (each.removeprefix("target.") for each in references)
    return {name: f"target.{name}" in references for name in names}


class Condition:
    def __init__(self, expression: classad2.ExprTree) -> None:
        self._unscoped = classad2.ExprTree(_TO_REWRITE.sub(_for_flattening, str(expression)))

    def rules_out(self, machine: Mapping[str, Value | None]) -> bool:
        """Whether it can never hold of a machine with these values, whatever its others. None is one that it lacks."""
        try:
            verdict = classad2.ClassAd(dict(machine)).flatten(self._unscoped)
        except ValueError:  # The bindings cannot flatten some expressions with an ad inside.
            return False
        return verdict is False or verdict is classad2.Value.Undefined


def _for_flattening(found: re.Match[str]) -> str:
    """The bindings fill in only an ad's own attributes, and work out at once whatever names no unknown one."""
    if volatile := found["volatile"]:
        return f"GridgateUnknown + {volatile}" if volatile.endswith("(") else "GridgateUnknown"
    return "" if found["scope"] else found[0]


def _reprint(text: str) -> str:
    return str(ad_of({"X": text}).printOld()).removeprefix("X = ").strip()
