"""The machines that the site's own requirements shut out, whatever the job. Importing this loads the bindings."""

import re
from collections.abc import Iterable
from functools import cache

import classad2
import htcondor2  # noqa: F401  It adds functions, such as stringListMember, that classad2 alone takes for errors.
import msgspec

from infoprovider.slots import Ad, host_name, is_plain

# What these say now is no guide to what the machine could take later.
_PASSING = {"cpus", "memory", "gpus", "disk", "state", "activity", "loadavg", "totalloadavg", "keyboardidle"}
_UNSETTLED = re.compile(r"\b(time|random|eval|formatTime)\(|\bCurrentTime\b", re.IGNORECASE)
_STRING_OR_SCOPE = re.compile(r'("(?:\\.|[^"\\])*")|\btarget\.', re.IGNORECASE)


class SiteClause:
    def __init__(self, text: str) -> None:
        """One that cannot be read shuts out nothing here: every submission says what is wrong with it."""
        try:
            expression = classad2.ExprTree("true" if _UNSETTLED.search(text) else text)
        except classad2.ClassAdException:
            expression = classad2.ExprTree("true")
        references = {name.lower() for name in classad2.ClassAd().externalRefs(expression) if name}
        self._of_the_machine = {name.removeprefix("target.") for name in references if name.startswith("target.")}
        names = {name.removeprefix("target.") for name in references} - _PASSING
        self._names = sorted(name for name in names if "." not in name)
        self._unscoped = classad2.ExprTree(_STRING_OR_SCOPE.sub(lambda found: found[1] or "", str(expression)))

    @property
    def attributes(self) -> tuple[str, ...]:
        """Those that `shut_out` needs of each ad."""
        return ("Name", "Machine", *self._names)

    def shut_out(self, ads: Iterable[Ad]) -> frozenset[str]:
        """The hosts on which no slot could satisfy it."""
        rules_out = cache(self._rules_out)
        closed: dict[str, bool] = {}
        for ad in ads:
            lower = {name.lower(): value for name, value in ad.items()}
            host = host_name(lower.get("machine"), lower.get("name"))
            closed[host] = closed.get(host, True) and rules_out(msgspec.json.encode([*map(lower.get, self._names)]))
        return frozenset(host for host in closed if closed[host])

    def _rules_out(self, values: bytes) -> bool:
        known = classad2.ClassAd()
        for name, value in zip(self._names, msgspec.json.decode(values), strict=True):
            if is_plain(value):
                known[name] = value
            # A bare name that the machine lacks may be the job's.
            elif value is None and name in self._of_the_machine:
                known[name] = classad2.ExprTree("undefined")
        verdict = known.flatten(self._unscoped)
        return verdict is False or verdict is classad2.Value.Undefined
