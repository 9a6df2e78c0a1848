"""Parse, write and evaluate ClassAd expressions.

A submit description uses the old ClassAd syntax, in which `\\"` is the only escape.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

import classad2

from infoprovider.condor.expressions import Condition, ad_of, machine_attributes, printed, tree

MAX_LENGTH = 16_000
MAX_OPERATORS = 900  # HTCondor cannot evaluate a tree that is 1,000 deep

_TOKEN = re.compile(r"""\"(?:\\"|[^"])*\"|'[^']*'|&&|\|\||[?()\[\]{}]""")
_STRING = re.compile(r'"(?:\\"|[^"])*"')
_OPERATOR = re.compile(r"[-+*/%<>=!&|^~?.\[]+|\bis(?:nt)?\b")
_JOB_NAME = re.compile(r"(?<!target\.)\b\w+")
# Jobs have these attributes too, and HTCondor looks for a bare name in the job first.
# The first two alternatives skip quoted text.
_NAME_IN_BOTH_ADS = re.compile(
    rf"{_STRING.pattern}|'[^']*'|(?<![\w.])(FileSystemDomain|CondorVersion|CondorPlatform)\b(?!\()", re.IGNORECASE
)
_PLAIN = re.compile(r'[^\x00-\x1f\x7f\\$"]*')
_tree = lru_cache(maxsize=1024)(tree)


def parse(text: str) -> str:
    """Return the expression as HTCondor prints it. Raises ValueError if it is too long, or not one expression."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
    return printed(text)


def qualify_machine_names(expression: str) -> str:
    """Put `TARGET.` before each bare name that the user means as the machine's, but HTCondor would find in the job.

    A name is left bare if the expression also has it with `TARGET.`, because it then compares the two.
    """
    code = _STRING.sub("", expression).lower()
    return _NAME_IN_BOTH_ADS.sub(
        lambda word: f"TARGET.{word[1]}" if word[1] and f"target.{word[1].lower()}" not in code else word[0], expression
    )


def find_too_complex(expressions: Mapping[str, str]) -> str | None:
    """Return the key of an expression that refers to itself or has too many operators, or None.

    The operators of the `+Attributes` that it uses count too. A few attributes that each use the next one twice would
    keep this process, and then the schedd, busy for ever.
    """
    bare = {key.lower(): _STRING.sub("", text).lower() for key, text in expressions.items()}
    for key in expressions:
        pending, operators = [key.lower()], 0
        while pending:
            text = bare[pending.pop()]
            pending += [f"+{name}" for name in _JOB_NAME.findall(text) if f"+{name}" in bare]
            operators += 1 + len(_OPERATOR.findall(text))
            if operators > MAX_OPERATORS:
                return key
    return None


def string(text: str) -> str:
    """Return an expression whose value is exactly this text. Neither submit nor the schedd expands anything in it."""
    if is_plain(text):
        return f'"{text}"'
    # eval reads the new syntax, which has octal escapes. So the text holds no $( or $$( that could be expanded.
    escaped = re.sub(rb"[^\w /=.,:'-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'eval("\\"{escaped.decode()}\\"")'


def is_plain(text: str) -> bool:
    """Tell whether the text needs no escaping, both in a submit description and in a ClassAd string."""
    return _PLAIN.fullmatch(text) is not None and text == text.strip()


def conjuncts(expression: str) -> list[str]:
    """Split a parsed expression at its top-level `&&`, into the parts that must all be true."""
    depth, start, parts = 0, 0, []
    for token in _TOKEN.finditer(expression):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif depth == 0 and token[0] in ("||", "?"):
            return [expression]
        elif depth == 0 and token[0] == "&&":
            parts.append(expression[start : token.start()].strip())
            start = token.end()
    return [*parts, expression[start:].strip()]


class JobAd:
    """The job's attributes, for evaluating expressions. A name that the job does not define is the machine's."""

    def __init__(self, attributes: Mapping[str, str]) -> None:
        self.key = tuple(attributes.items())  # equal for jobs with the same attributes
        self._ad = ad_of(attributes)
        self._references: dict[str, frozenset[str]] = {}

    def machine_attributes(self, expression: str) -> frozenset[str]:
        """Return the names of the machine's attributes that the expression uses, in lower case."""
        if expression not in self._references:
            self._references[expression] = frozenset(machine_attributes(self._ad, _tree(expression)))
        return self._references[expression]

    def is_true(self, expression: str, machine: classad2.ClassAd) -> bool:
        return is_true(_tree(expression), self._ad, machine)


def is_true(expression: classad2.ExprTree, job: classad2.ClassAd, machine: classad2.ClassAd) -> bool:
    """Evaluate the expression as HTCondor does in a match: undefined and error count as false."""
    value = expression.eval(job, machine)
    return not isinstance(value, classad2.Value) and isinstance(value, int | float) and bool(value)


@lru_cache(maxsize=1024)
def rules_out(expression: str, **machine: str) -> bool:
    """Tell whether the expression is false for every machine with these values, whatever its other attributes."""
    return Condition(_tree(expression)).rules_out(machine)
