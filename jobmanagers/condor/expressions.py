"""ClassAd expressions as a submit description holds them. That is the old syntax, where only `\\"` is an escape."""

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
_OWN_NAME = re.compile(r"(?<!target\.)\b\w+")
# Jobs have these attributes too, and HTCondor looks for a bare name in the job first.
_ALSO_THE_JOBS = re.compile(
    rf"{_STRING.pattern}|'[^']*'|(?<![\w.])(FileSystemDomain|CondorVersion|CondorPlatform)\b(?!\()", re.IGNORECASE
)
_PLAIN = re.compile(r'[^\x00-\x1f\x7f\\$"]*')
_tree = lru_cache(maxsize=1024)(tree)


def parse(text: str) -> str:
    """The expression as HTCondor prints it. Raises ValueError if the text is too long, or not one whole expression."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
    return printed(text)


def about_the_machine(expression: str) -> str:
    """Puts TARGET. before a bare name that would be taken for the job's, unless it is set beside the machine's."""
    code = _STRING.sub("", expression).lower()
    return _ALSO_THE_JOBS.sub(
        lambda word: f"TARGET.{word[1]}" if word[1] and f"target.{word[1].lower()}" not in code else word[0], expression
    )


def overgrown(expressions: Mapping[str, str]) -> str | None:
    """The key of an expression that is too much to evaluate, with the `+Attributes` that it uses, or uses itself.

    A few attributes that each use the next twice would take this process, and then the schedd, for ever.
    """
    bare = {key.lower(): _STRING.sub("", text).lower() for key, text in expressions.items()}
    for key in expressions:
        pending, operators = [key.lower()], 0
        while pending:
            text = bare[pending.pop()]
            pending += (name for word in _OWN_NAME.findall(text) if (name := f"+{word}") in bare)
            operators += 1 + len(_OPERATOR.findall(text))
            if operators > MAX_OPERATORS:
                return key
    return None


def string(text: str) -> str:
    """An expression whose value is exactly this text, whatever submit, the schedd or the old syntax make of it."""
    if is_plain(text):
        return f'"{text}"'
    # eval reads the new syntax, which has octal escapes; until then there is no $( or $$( for anyone to expand.
    escaped = re.sub(rb"[^\w /=.,:'-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'eval("\\"{escaped.decode()}\\"")'


def is_plain(text: str) -> bool:
    """Whether the text means only itself, in a submit description and in a string."""
    return _PLAIN.fullmatch(text) is not None and text == text.strip()


def conjuncts(expression: str) -> list[str]:
    """The parts of a parsed expression that must all be true."""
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
    """The job's side of an expression: a name that it does not define is the machine's."""

    def __init__(self, attributes: Mapping[str, str]) -> None:
        self.key = tuple(attributes.items())
        self._ad = ad_of(attributes)
        self._references: dict[str, frozenset[str]] = {}

    def machine_attributes(self, expression: str) -> frozenset[str]:
        """In lower case."""
        if expression not in self._references:
            self._references[expression] = frozenset(machine_attributes(self._ad, _tree(expression)))
        return self._references[expression]

    def is_true(self, expression: str, machine: classad2.ClassAd) -> bool:
        return is_true(_tree(expression), self._ad, machine)


def is_true(expression: classad2.ExprTree, job: classad2.ClassAd, machine: classad2.ClassAd) -> bool:
    value = expression.eval(job, machine)
    return not isinstance(value, classad2.Value) and isinstance(value, int | float) and bool(value)


@lru_cache(maxsize=1024)
def rules_out(expression: str, **machine: str) -> bool:
    """Whether the expression is false of every machine with these values, whatever else is true of it."""
    return Condition(_tree(expression)).rules_out(machine)
