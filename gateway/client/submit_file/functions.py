"""The functions that a submit file may use in a value, such as $INT() and $Fn()."""

import os
import random
import re
from collections.abc import Callable

from gateway.client.submit_file.expressions import UnknownFunction, as_text, evaluate, number, substring

NAMES = "RANDOM_CHOICE|RANDOM_INTEGER|CHOICE|SUBSTR|INT|REAL|STRING|EVAL|BASENAME|DIRNAME|F(?i:[pnxdqabfwu]*)"
"""A pattern for the functions' names. $ENV() is not among them, because it is written like a macro."""

_FORMAT = re.compile(r"((?:[^%]|%%)*%[-+ #0]*\d{0,3}(?:\.\d{0,3})?)[lh]*([a-zA-Z])((?:[^%]|%%)*)")
_CONVERSIONS = {"INT": "diuoxX", "REAL": "feEgG", "STRING": "s"}


class Functions:
    """Calls the functions.

    `lookup` returns the expanded value of a macro, or None if there is none. `folder` returns the job's own folder.
    """

    def __init__(self, lookup: Callable[[str], str | None], folder: Callable[[], str], seed: int) -> None:
        self._lookup = lookup
        self._folder = folder
        self._chance = random.Random(seed)

    def call(self, function: str, body: str) -> str:
        """Return the result of `$function(body)`. Raises ValueError."""
        first, _, rest = body.partition(",")
        match function, [word.strip() for word in body.split(",")]:
            case "INT", _:
                return _formatted(function, rest or "%d", int(number(self._value(first))))
            case "REAL", _:
                text = _formatted(function, rest or "%.16G", number(self._value(first)))
                return f"{text}.0" if rest and "." not in text else text
            case "STRING", _:
                return _formatted(function, rest or "%s", _string(self._value(first)))
            case "EVAL", _:
                return as_text(evaluate(self._value(body)))
            case "SUBSTR", [name, *limits] if len(limits) in (1, 2):
                return substring(self._lookup(name) or "", *(int(number(self._value(each))) for each in limits))
            case "CHOICE", [index, *choices] if choices:
                return self._choice(int(number(self._value(index))), choices)
            case "RANDOM_CHOICE", choices:
                if len(choices) == 1:
                    choices = self._value(first).replace(",", " ").split()
                return self._chance.choice([each for each in choices if each] or [""])
            case "RANDOM_INTEGER", limits if len(limits) in (2, 3):
                low, high, step = [*(int(number(each)) for each in limits), 1][:3]
                if low > high or step < 1:
                    raise ValueError("$RANDOM_INTEGER() takes the lowest number, the highest, and a step of 1 or more")
                return str(self._chance.randrange(low, high + 1, step))
            case "BASENAME", _:
                name, suffix = self._file_name("nx", first), rest.strip().lower()
                return name[: -len(suffix)] if suffix and name.lower().endswith(suffix) else name
            case "DIRNAME", _:
                return self._file_name("p", body)
            case _ if function.startswith("F"):
                return self._file_name(function[1:].lower(), body)
        raise ValueError(f"${function}({body[:60]}) has the wrong number of arguments")

    def _value(self, argument: str) -> str:
        """Return the value of the macro that the argument names, or else the argument itself."""
        value = self._lookup(argument)
        return argument if value is None else value

    def _choice(self, index: int, choices: list[str]) -> str:
        if len(choices) == 1:
            if (listed := self._lookup(choices[0])) is None:
                raise ValueError(f"$CHOICE() has no list named {choices[0]}")
            choices = listed.split(",")
        if not 0 <= index < len(choices):
            raise ValueError(f"$CHOICE() has {len(choices)} choices, which count from 0, so there is no {index}")
        return choices[index].strip()

    def _file_name(self, letters: str, argument: str) -> str:
        """Return the parts of a path that the letters after $F choose."""
        path = self._value(argument)
        if len(path) > 1 and path[0] == path[-1] and path[0] in "'\"":
            path = path[1:-1]
        if "f" in letters:
            path = os.path.join(self._folder(), path.removeprefix("./"))
        if "u" in letters:
            path = path.replace("\\", "/")
        elif "w" in letters:
            path = path.replace("/", "\\")
        quote = ("'" if "a" in letters else '"') if "q" in letters else ""
        return quote + _parts_of(path, letters) + quote


def _parts_of(path: str, letters: str) -> str:
    """Return the folder (p), its last parts (d), the name (n) or the extension (x). With b, a lone part is bare."""
    if not set(letters) & set("pdnx"):
        return path
    cut = path.rfind("/") + 1
    folder, file = path[:cut], path[cut:]
    dot = file.rfind(".") if file.rfind(".") > 0 else len(file)
    if "d" in letters:
        folder = "".join(re.findall("[^/]*/", folder)[-letters.count("d") :])
    elif "p" not in letters:
        folder = ""
    if "x" in letters and ("n" in letters or folder):
        return folder + file
    if "n" in letters:
        return folder + file[:dot]
    if "x" in letters:
        return file[dot + 1 :] if "b" in letters else file[dot:]
    return folder[:-1] if "b" in letters else folder


def _string(text: str) -> str:
    """Return the value of an expression if that is a string, and otherwise the text."""
    try:
        value = evaluate(text)
    except UnknownFunction:
        raise
    except ValueError:
        return text
    return value if isinstance(value, str) else text


def _formatted(function: str, form: str, value: object) -> str:
    parts = _FORMAT.fullmatch(form)
    if not parts or parts[2] not in _CONVERSIONS[function]:
        raise ValueError(f"{form[:60]!r} is not a format for ${function}(), such as %3{_CONVERSIONS[function][0]}")
    return "".join(parts.groups()) % value
