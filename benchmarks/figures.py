"""One row of the table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

HEADINGS = "Work", "gridgate: median (least to most)", "Beside", "Times as fast", "Goal"


@dataclass(frozen=True)
class Figure:
    title: str
    samples: Sequence[float]
    beside: str = ""
    their_samples: Sequence[float] = ()
    is_rate: bool = False
    goal: float | None = None
    """Beside something, how many times as fast it must be at least. Alone, the most that it may be."""

    def cells(self):
        ours = statistics.median(self.samples)
        if not self.their_samples:
            return self.title, _spread(self.samples), "", "", self._verdict("at most", ours <= (self.goal or 0))
        speed = (ours / statistics.median(self.their_samples)) ** (1 if self.is_rate else -1)
        theirs, verdict = _spread(self.their_samples), self._verdict("at least", speed >= (self.goal or 0))
        return self.title, _spread(self.samples), f"{self.beside}: {theirs}", _number(speed), verdict

    def _verdict(self, bound, is_met):
        return "" if self.goal is None else f"{bound} {_number(self.goal)}: {'met' if is_met else 'MISSED'}"


def _spread(samples):
    median = _number(statistics.median(samples))
    return f"{median} ({_number(min(samples))} to {_number(max(samples))})" if 1 < len(samples) <= 25 else median


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
