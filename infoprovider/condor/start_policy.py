"""Whether a slot's Start expression is false for every job. Importing this loads the bindings."""

import re
from collections.abc import Mapping

import classad2

from infoprovider.condor.expressions import ad_of

_NAME = re.compile(r"[a-z_][a-z0-9_]*")


def starts_nothing(ad: classad2.ClassAd) -> bool:
    """Return whether the slot's Start is false for every job.

    The ad must include the slot's attributes that Start uses. A missing attribute is assumed to be the job's.
    """
    try:
        start = ad.lookup("Start")
        return isinstance(start, classad2.ExprTree) and ad.flatten(start) is False
    except (KeyError, ValueError):  # The bindings cannot flatten some expressions with an ad inside.
        return False


def starts_nothing_in_dump(expressions: Mapping[str, str]) -> bool:
    """Like `starts_nothing`, for a saved ad. `expressions` has each attribute's text, by lower-case name."""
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
