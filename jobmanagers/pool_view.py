"""What the gateway knows of the pool, for judging requests: the summary's machines, and those that left lately."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from infoprovider.model.summary import Health, MachineClass, PoolSummary, Presence


@dataclass(frozen=True)
class PoolView:
    classes: tuple[MachineClass, ...] = ()
    attributes: tuple[str, ...] = ()  # those that were fetched; nothing is known of any other
    platforms: dict[str, str] = field(default_factory=dict)  # the requirements that select each, by published name
    trusted_until: float = 0
    has_other_uid_domain: bool = False  # a machine in the head node's file system domain runs jobs as another user

    def is_trusted(self, now: float) -> bool:
        """Whether what is missing from the view is really missing from the pool."""
        return now < self.trusted_until and any(each.presence is Presence.ONLINE for each in self.classes)


class PoolMemory:
    """A machine that reboots drops out of the collector, and is no reason to refuse a job."""

    def __init__(self, away_seconds: float, earlier: PoolView | None = None, now: float = 0) -> None:
        """The machines of an `earlier` view count as seen `now`."""
        self._away_seconds = away_seconds
        self._last_seen = _seen(earlier.classes, now) if earlier else {}
        self._platforms = earlier.platforms if earlier else {}

    def view(self, summary: PoolSummary) -> PoolView:
        now = summary.taken_at
        self._last_seen |= _seen(summary.classes, now)
        self._last_seen = {key: seen for key, seen in self._last_seen.items() if seen[0] >= now - self._away_seconds}
        classes = (*summary.classes, *self._away(now))
        known = self._platforms | {platform.name: platform.requirements for platform in summary.platforms}
        self._platforms = {name: known[name] for name in known.keys() & {each.platform.name for each in classes}}
        complete = summary.health is Health.OK and not summary.unreadable_ads
        trusted_until = now + summary.valid_seconds if complete else 0
        return PoolView(classes, summary.class_attributes, self._platforms, trusted_until, summary.has_other_uid_domain)

    def _away(self, now: float) -> Iterator[MachineClass]:
        for when, each in self._last_seen.values():
            if when < now:
                yield replace(each, presence=Presence.ABSENT, free=())


def _seen(classes: Iterable[MachineClass], when: float) -> dict[str, tuple[float, MachineClass]]:
    return {repr(sorted(each.attributes.items())): (when, each) for each in classes}
