"""The values that a family's settings may take, checked before any fit starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from oofstack.competition.errors import UserError, listing


@dataclass(frozen=True)
class Range:
    low: float
    high: float = inf
    whole: bool = False

    def __contains__(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return self.low <= value <= self.high and (isinstance(value, int) or not self.whole)

    def __str__(self) -> str:
        limits = f"of at least {self.low:g}" if self.high == inf else f"from {self.low:g} to {self.high:g}"
        return f"a {'whole ' if self.whole else ''}number {limits}"


Allowed = Mapping[str, Range | tuple[str, ...]]


def check_values(family: str, settings: Mapping[str, Any], allowed: Allowed) -> None:
    for name, value in settings.items():
        choices = allowed[name]
        if value not in choices:
            wanted = choices if isinstance(choices, Range) else f"one of {listing(choices)}"
            raise UserError(f"The {family} setting {name} is {value!r}. Set it to {wanted}.")
