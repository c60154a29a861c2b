"""Axes: round ticks, and where a value falls between two pixels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

SUFFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    """The pixel at which `low` lies."""
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "Scale":
        """With a little room at both ends, even if the values are all the same."""
        listed = list(values)
        low, high = min(listed, default=0.0), max(listed, default=1.0)
        room = 0.03 * (high - low) if high - low > 1e-12 * abs(high) else 0.1 * abs(high) or 1.0
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """Pixels and labels, at multiples of 1, 2 or 5 times a power of ten."""
        least = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(least))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        values = [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        unit, suffix = next((pair for pair in SUFFIXES if step >= pair[0]), (1, ""))
        return [(self(value), f"{value / unit:.9g}{suffix}" if value else "0") for value in values]
