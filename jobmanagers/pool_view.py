"""The pool's machines as the gateway sees them when it checks a request, including those that left recently."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from infoprovider.model.cluster import Cluster
from infoprovider.model.summary import Health, MachineClass, PoolSummary, Presence


@dataclass(frozen=True)
class PoolView:
    """The classes of machine that requests are compared with."""

    classes: tuple[MachineClass, ...] = ()
    attributes: tuple[str, ...] = ()  # the machine attributes that were fetched; nothing is known of any other
    platforms: dict[str, str] = field(default_factory=dict)  # each published name's requirements
    trusted_until: float = 0
    has_other_uid_domain: bool = False  # a machine in the head node's file system domain runs jobs as another user
    cluster: Cluster | None = None  # Slurm's nodes, which are not among the classes

    def is_trusted(self, now: float) -> bool:
        """Tell whether the view is recent and complete, so that a machine missing from it is really not in the pool."""
        return now < self.trusted_until and any(kind.presence is Presence.ONLINE for kind in self.classes)


class PoolMemory:
    """Turns summaries into views, and remembers for `away_seconds` the machines that have left.

    A machine that reboots drops out of the collector, which is no reason to refuse a job.
    """

    def __init__(self, away_seconds: float, earlier: PoolView | None = None, now: float = 0) -> None:
        """Start from an `earlier` view, if there is one. Its machines count as seen at the time `now`."""
        self._away_seconds = away_seconds
        self._earlier = earlier
        self._last_seen = _seen(earlier.classes, now) if earlier else {}
        self._platforms = earlier.platforms if earlier else {}

    def view(self, summary: PoolSummary) -> PoolView:
        """Record the summary's machines, and return them together with those that left recently."""
        cluster = summary.cluster
        # The classes are those of the first batch system, so no other one's outage makes them doubtful.
        summary = next(iter(summary.pools), summary)
        if self._earlier and summary.health is Health.DEGRADED and not summary.classes:
            return replace(self._earlier, trusted_until=0, cluster=cluster)  # So far, only Slurm has answered.
        self._earlier = None
        now = summary.taken_at
        seen = self._last_seen | _seen(summary.classes, now)
        self._last_seen = {key: (when, kind) for key, (when, kind) in seen.items() if when >= now - self._away_seconds}
        away = [kind for when, kind in self._last_seen.values() if when < now]
        classes = (*summary.classes, *(replace(kind, presence=Presence.ABSENT, free=()) for kind in away))
        known = self._platforms | {platform.name: platform.requirements for platform in summary.platforms}
        self._platforms = {name: known[name] for name in known.keys() & {kind.platform.name for kind in classes}}
        complete = summary.health is Health.OK and not summary.unreadable_ads
        trusted_until = now + summary.valid_seconds if complete else 0
        attributes, other_uid_domain = summary.class_attributes, summary.has_other_uid_domain
        return PoolView(classes, attributes, self._platforms, trusted_until, other_uid_domain, cluster)


def _seen(classes: Iterable[MachineClass], when: float) -> dict[str, tuple[float, MachineClass]]:
    """Return each class with the time at which it was seen, keyed by its attributes."""
    return {repr(sorted(kind.attributes.items())): (when, kind) for kind in classes}
