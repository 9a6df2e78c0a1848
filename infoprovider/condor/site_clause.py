"""The machines that the site's own requirements shut out, whatever the job. Importing this loads the bindings."""

from collections.abc import Iterable
from functools import cache

import classad2
import htcondor2  # noqa: F401  It adds functions, such as stringListMember, that classad2 alone takes for errors.
import msgspec

from infoprovider.condor.expressions import Condition, machine_attributes, printed, tree
from infoprovider.model.slots import Ad, host_name, is_plain

# What these say now is no guide to what the machine could take later.
_PASSING = {
    *("cpus", "memory", "gpus", "disk", "totaldisk", "virtualmemory", "availablegpus", "numdynamicslots"),
    *("state", "activity", "enteredcurrentstate", "enteredcurrentactivity", "remoteowner", "remoteuser"),
    *("loadavg", "totalloadavg", "condorloadavg", "totalcondorloadavg", "keyboardidle", "consoleidle"),
    *("clockmin", "clockday", "currenttime", "mycurrenttime", "lastheardfrom"),
}


class SiteClause:
    def __init__(self, text: str) -> None:
        """One that cannot be read shuts out nothing here: every submission says what is wrong with it."""
        try:
            expression = tree(printed(text))
        except ValueError:
            expression = tree("true")
        self._condition = Condition(expression)
        self._is_scoped = machine_attributes(classad2.ClassAd(), expression)
        self._names = sorted(name for name in self._is_scoped.keys() - _PASSING if "." not in name)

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
        given = zip(self._names, msgspec.json.decode(values), strict=True)
        # A bare name that the machine lacks may be the job's.
        known = {name: value for name, value in given if is_plain(value) or (value is None and self._is_scoped[name])}
        return self._condition.rules_out(known)
