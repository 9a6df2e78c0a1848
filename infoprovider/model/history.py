"""How busy each platform was over the last day."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

PERIOD_SECONDS = 900
PERIODS = 96

_Cores = Annotated[int, Meta(ge=0, le=2**53)]  # so that no number from a damaged file can break a chart


@dataclass(frozen=True)
class _Period:
    """The sums of the readings of one pool in a quarter of an hour. The cores are by platform."""

    readings: Annotated[int, Meta(ge=1)]
    busy: Mapping[str, _Cores]
    total: Mapping[str, _Cores]


@dataclass(frozen=True)
class UseHistory:
    """The readings of one pool, in at most `PERIODS` periods. It is immutable, so any thread may read it."""

    last_reading: float = 0
    periods: Mapping[int, _Period] = field(default_factory=dict)  # by their numbers since the epoch

    def with_reading(self, taken_at: float, busy: Mapping[str, int], total: Mapping[str, int]) -> "UseHistory":
        """Add each platform's busy and total cores, and forget what is over a day old. A repeat changes nothing."""
        if taken_at == self.last_reading:
            return self
        day = _day_until(taken_at)
        periods = {number: period for number, period in self.periods.items() if number in day}
        old = periods.get(day[-1], _Period(0, {}, {}))
        periods[day[-1]] = _Period(old.readings + 1, _added(old.busy, busy), _added(old.total, total))
        return UseHistory(taken_at, periods)

    def last_day(self, platform: str, now: float) -> list[tuple[float, float] | None]:
        """Return the mean busy and total cores in each period, oldest first, or None where there was no reading."""
        means: list[tuple[float, float] | None] = []
        for number in _day_until(now):
            if period := self.periods.get(number):
                busy, total = period.busy.get(platform, 0), period.total.get(platform, 0)
                means.append((busy / period.readings, total / period.readings))
            else:
                means.append(None)
        return means


def _day_until(moment: float) -> range:
    last = int(moment // PERIOD_SECONDS)
    return range(last - PERIODS + 1, last + 1)


def _added(sums: Mapping[str, int], more: Mapping[str, int]) -> dict[str, int]:
    return {name: sums.get(name, 0) + more.get(name, 0) for name in sums.keys() | more.keys()}
