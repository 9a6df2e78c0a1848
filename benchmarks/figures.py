"""One row of the table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    title: str
    samples: Sequence[float]
    beside: str = ""
    their_samples: Sequence[float] = ()
    is_rate: bool = False

    def cells(self):
        if not self.their_samples:
            return self.title, _spread(self.samples), "", ""
        ratio = statistics.median(self.samples) / statistics.median(self.their_samples)
        speed = ratio if self.is_rate else 1 / ratio
        return self.title, _spread(self.samples), f"{self.beside}: {_spread(self.their_samples)}", _number(speed)


def _spread(samples):
    median = _number(statistics.median(samples))
    return f"{median} ({_number(min(samples))} to {_number(max(samples))})" if 1 < len(samples) <= 25 else median


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
