"""Whether a slot's Start expression is false for every job. Importing this loads the bindings."""

import re
from collections.abc import Mapping

import classad2

from infoprovider.condor.expressions import ad_of

_NAME = re.compile(r"[a-z_][a-z0-9_]*")


def starts_nothing(ad: classad2.ClassAd) -> bool:
    """The ad must have the slot's attributes that Start uses. Any that it lacks might be the job's."""
    try:
        start = ad.lookup("Start")
        return isinstance(start, classad2.ExprTree) and ad.flatten(start) is False
    except (KeyError, ValueError):  # The bindings cannot flatten some expressions with an ad inside.
        return False


def starts_nothing_in_dump(expressions: Mapping[str, str]) -> bool:
    """The same for a saved ad, given as the text of each attribute by its name in lower case."""
    used: dict[str, str] = {}
    names = ["start"]
    while names:
        name = names.pop()
        if name not in used and (text := expressions.get(name)):
            used[name] = " ".join(text.splitlines())
            names += _NAME.findall(text.lower())
    try:
        return starts_nothing(ad_of(used))
    except ValueError:
        return False
