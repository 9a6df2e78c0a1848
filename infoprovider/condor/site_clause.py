"""Find the machines where the site's requirements allow no job at all. Importing this loads the bindings."""

from collections.abc import Iterable
from functools import cache

import classad2
import htcondor2  # noqa: F401  It adds functions, such as stringListMember, that classad2 alone takes for errors.
import msgspec

from infoprovider.condor.expressions import Condition, machine_attributes, printed, tree
from infoprovider.condor.slot_ads import Ad, host_name, is_plain

# These attributes change, so their current values do not show what the machine could run later.
_CHANGING = {
    *("cpus", "memory", "gpus", "disk", "totaldisk", "virtualmemory", "availablegpus", "numdynamicslots"),
    *("state", "activity", "enteredcurrentstate", "enteredcurrentactivity", "remoteowner", "remoteuser"),
    *("loadavg", "totalloadavg", "condorloadavg", "totalcondorloadavg", "keyboardidle", "consoleidle"),
    *("clockmin", "clockday", "currenttime", "mycurrenttime", "lastheardfrom"),
}


class SiteClause:
    """The requirements that the site adds to every job."""

    def __init__(self, text: str) -> None:
        """Parse the clause. An invalid one shuts out no machine here, because every submission reports the error."""
        try:
            expression = tree(printed(text))
        except ValueError:
            expression = tree("true")
        self._condition = Condition(expression)
        self._is_scoped = machine_attributes(classad2.ClassAd(), expression)
        self._names = sorted(name for name in self._is_scoped.keys() - _CHANGING if "." not in name)

    @property
    def attributes(self) -> tuple[str, ...]:
        """The attributes that `shut_out` needs in each ad."""
        return ("Name", "Machine", *self._names)

    def shut_out(self, ads: Iterable[Ad]) -> frozenset[str]:
        """Return the hosts on which no slot could satisfy the clause."""
        rules_out = cache(self._rules_out)
        closed: dict[str, bool] = {}
        for ad in ads:
            lower = {name.lower(): value for name, value in ad.items()}
            host = host_name(lower.get("machine"), lower.get("name"))
            closed[host] = closed.get(host, True) and rules_out(msgspec.json.encode([*map(lower.get, self._names)]))
        return frozenset(host for host in closed if closed[host])

    def _rules_out(self, values: bytes) -> bool:
        """Return whether a slot can never satisfy the clause. `values` is JSON, so that it can be a cache key."""
        given = zip(self._names, msgspec.json.decode(values), strict=True)
        # If the machine lacks an attribute that is written without `TARGET.`, the job may have it.
        known = {name: value for name, value in given if is_plain(value) or (value is None and self._is_scoped[name])}
        return self._condition.rules_out(known)
