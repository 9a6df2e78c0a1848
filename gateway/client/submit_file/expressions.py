"""Evaluating the ClassAd expressions that a submit file computes with. HTCondor's bindings are not on every machine.

`undefined` is None. An operation that fails gives a ValueError as its value, because `false && 1/0` is not an error.
"""

import math
import operator
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

Attributes = Callable[[str], Any]

_MAX_LENGTH = 1 << 16  # of an expression, and of a string that it makes
_TOKEN = re.compile(
    r'(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|"(?:[^"\\]|\\.)*+"|[a-z_][\w.]*|=[?!]=|[<>=!]=|&&|\|\||<<|>>|\?:|\S',
    re.IGNORECASE | re.ASCII,
)
_CONSTANTS = {"true": True, "false": False, "undefined": None, "error": ValueError("it is `error`")}
_TYPES = {
    "isundefined": type(None), "isinteger": int, "isreal": float, "isstring": str, "isboolean": bool,
    "iserror": ValueError,
}  # fmt: skip
_LEVELS = ("||", "&&", "|", "^", "&", "== != =?= =!= is isnt", "< <= > >=", "<< >>", "+ -", "* / %", "?:")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


class UnknownFunction(ValueError):
    """HTCondor may be able to evaluate the expression, but this module cannot."""


def evaluate(text: str, attributes: Attributes = lambda name: None) -> Any:
    """Return an expression's value. `attributes` gives the value of a name in lower case. Raises ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"an expression may have at most {_MAX_LENGTH} characters")
    try:
        value = _Evaluator(text, attributes).whole()
    except RecursionError:
        value = ValueError("it is nested too deeply")
    if isinstance(value, ValueError):
        raise type(value)(f"cannot evaluate {text[:60]!r}: {value}")
    return value


def number(text: str, attributes: Attributes = lambda name: None) -> float:
    """Return the value of an expression that must be a number. Raises ValueError."""
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    value = evaluate(text, attributes)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"expected a number, not {text[:60]!r}")
    return value


def as_text(value: Any) -> str:
    """Write a value as HTCondor does, but a string without its quotes."""
    match value:
        case None:
            return "undefined"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15E}" if value else "0.0"
        case list():
            return "{ " + ",".join(f'"{each}"' if isinstance(each, str) else as_text(each) for each in value) + " }"
    return str(value)


def _divide(left: float, right: float) -> float:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)  # As in C, it rounds towards 0.
    return left / right


def _power(base: float, exponent: float) -> float:
    is_whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return round(math.pow(base, exponent)) if is_whole else math.pow(base, exponent)


def _quantize(value: float, steps: float | list[float]) -> float:
    if isinstance(steps, list):
        return next((step for step in steps if step >= value), None) or _quantize(value, steps[-1])
    return math.ceil(value / steps) * steps


def substring(text: str, start: int, length: int | None = None) -> str:
    """Return part of a text. A negative start or length counts from the end."""
    return text[start:][:length]


def _join(separator: str, *parts: Any) -> str:
    texts = [as_text(each) for part in parts for each in (part if isinstance(part, list) else [part])]
    if sum(map(len, texts)) + len(separator) * len(texts) > _MAX_LENGTH:
        raise ValueError("it makes too long a string")
    return separator.join(texts)


def _split(text: str, separators: str = ", \t") -> list[str]:
    return re.findall(f"[^{re.escape(separators)}]+", text)


def _of_defined(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    return lambda values: function([+each for each in values if each is not None])


def _pattern(pattern: str, options: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE if "i" in options.lower() else 0)


def _groups(found: re.Match[str] | None, form: str) -> str:
    return re.sub(r"\\([0-9])", lambda group: found[int(group[1])] or "", form) if found else ""


def _replace(count: int, pattern: str, text: str, form: str, options: str = "") -> str:
    if len(text) * len(form) > 100 * _MAX_LENGTH:
        raise ValueError("it may make too long a string")
    return _pattern(pattern, options).sub(lambda found: _groups(found, form), text, count)


# Each of these is undefined if one of its arguments is.
_STRICT: dict[str, Callable[..., Any]] = {
    "+": lambda left, right=0: +left + +right,  # The unary plus refuses a string, which Python would repeat or join.
    "-": lambda left, right=None: -left if right is None else left - right,
    "*": lambda left, right: +left * +right,
    "/": _divide,
    "%": lambda left, right: left - right * int(_divide(left, right)),
    "<<": lambda left, right: left << (right & 63),
    ">>": operator.rshift, "&": operator.and_, "|": operator.or_, "^": operator.xor, "~": operator.invert,
    "!": lambda value: not +value,
    "[": lambda values, index: values[index],
    "int": lambda value: value if type(value) is int else int(float(value)),
    "real": float, "string": as_text, "floor": math.floor, "ceiling": math.ceil, "round": round, "pow": _power,
    "quantize": _quantize, "size": len, "substr": substring, "join": _join,
    "min": _of_defined(min), "max": _of_defined(max), "sum": _of_defined(sum),
    "avg": _of_defined(lambda values: sum(values) / len(values)),
    "regexp": lambda pattern, text, options="": bool(_pattern(pattern, options).search(text)),
    "regexps": lambda pattern, text, form, options="": _groups(_pattern(pattern, options).search(text), form),
    "replace": partial(_replace, 1), "replaceall": partial(_replace, 0),
    "strcmp": lambda left, right: (left > right) - (left < right),
    "stringlistsize": lambda *given: len(_split(*given)),
    "stringlistmember": lambda item, *given: item in _split(*given),
    "strcat": lambda *parts: _join("", *parts),
    "toupper": str.upper, "tolower": str.lower,
    "split": _split,
    "member": lambda value, values: any(_binary("==", value, each) is True for each in values),
    "time": lambda: int(time.time()),
    "formattime": lambda when=None, form="%c": time.strftime(form, time.localtime(when)),
}  # fmt: skip


def _call(name: str, *values: Any) -> Any:
    match name, values:
        case "ifthenelse", (int() | float() as test, if_true, if_false):
            return if_true if test else if_false
        case "ifthenelse", (test, _, _):
            return _call("!", test)  # It is undefined, or an error.
        case _, (value,) if name in _TYPES:
            return type(value) is _TYPES[name]
    if name not in _STRICT:
        return UnknownFunction(f"{name}() can be evaluated only by HTCondor; write its result")
    for value in values:
        if value is None or isinstance(value, ValueError):
            return value
    try:
        result = _STRICT[name](*values)
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError, re.error):
        return ValueError(f"`{name}` does not work on these values")
    if type(result) is int:
        return (result + 2**63) % 2**64 - 2**63
    return result


def _binary(symbol: str, left: Any, right: Any) -> Any:
    if symbol in ("=?=", "is", "=!=", "isnt"):
        return (type(left) is type(right) and left == right) == (symbol in ("=?=", "is"))
    if symbol == "?:":
        return right if left is None else left
    if symbol in ("&&", "||"):
        deciding = symbol == "||"
        truths = [_call("!", _call("!", value)) for value in (left, right)]
        for truth in truths:
            if truth is deciding or isinstance(truth, ValueError):
                return truth
        return None if None in truths else not deciding
    if symbol not in _COMPARISONS:
        return _call(symbol, left, right)
    if isinstance(left, str) and isinstance(right, str):
        return _COMPARISONS[symbol](left.lower(), right.lower())
    difference = _call("-", left, right)
    return _COMPARISONS[symbol](difference, 0) if isinstance(difference, int | float) else difference


class _Evaluator:
    """Evaluates an expression while it parses it."""

    def __init__(self, text: str, attributes: Attributes) -> None:
        self._text = text
        self._attributes = attributes
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # The next one is last, and "" is the end.

    def whole(self) -> Any:
        value = self._conditional()
        self._expect("")
        return value

    def _conditional(self) -> Any:
        test = self._operations(0)
        if not self._accept("?"):
            return test
        if_true = self._conditional()
        self._expect(":")
        return _call("ifthenelse", test, if_true, self._conditional())

    def _operations(self, lowest: int) -> Any:
        value = self._operand()
        while (level := _PRECEDENCE.get(self._tokens[-1].lower(), -1)) >= lowest:
            value = _binary(self._tokens.pop().lower(), value, self._operations(level + 1))
        return value

    def _operand(self) -> Any:
        if self._tokens[-1] in ("-", "+", "!", "~"):
            return _call(self._tokens.pop(), self._operand())
        value = self._primary(self._tokens.pop())
        while self._accept("["):
            value = _call("[", value, self._conditional())
            self._expect("]")
        return value

    def _primary(self, token: str) -> Any:
        word = token.lower()
        if token == "(":
            value = self._conditional()
            self._expect(")")
            return value
        if token == "{":
            return self._list("}")
        if re.match(r"\.?[0-9]", token):
            return int(token) if token.isdecimal() and len(token) < 20 else float(token)
        if re.match(r'".', token):
            return token[1:-1].replace('\\"', '"')  # In a submit file, a backslash escapes only a quote.
        if not re.match(r"[a-z_]", word):
            raise self._malformed()
        if self._accept("("):
            return _call(word, *self._list(")"))
        return _CONSTANTS[word] if word in _CONSTANTS else self._attributes(word.removeprefix("my."))

    def _list(self, end: str) -> list[Any]:
        values: list[Any] = []
        while not self._accept(end):
            if values:
                self._expect(",")
            values.append(self._conditional())
        return values

    def _accept(self, token: str) -> bool:
        if self._tokens[-1] != token:
            return False
        self._tokens.pop()
        return True

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._malformed()

    def _malformed(self) -> ValueError:
        return ValueError(f"{self._text[:60]!r} is not a number or an expression")
