"""A column cut into a few bins, and runs of those bins as rules in words."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.features.builtin.columns import as_number, is_date, is_number
from oofstack.features.keys import commonest, lookup

RANGES, LEVELS = 10, 24


@dataclass(frozen=True, eq=False)
class Bins:
    name: str
    codes: Array
    """(row,). The bin after the last mark holds the missing values, and the next all rarer levels."""
    marks: list[str]
    """Each bin's level, or its least value."""
    ordered: bool

    @property
    def size(self) -> int:
        return len(self.marks) + 2

    @property
    def rules(self) -> Array:
        """(rule, bin): every run of ranges, or every level, and then the missing values."""
        return _rules(len(self.marks), self.ordered)

    def describe(self, rule: Array) -> str:
        first, last = np.flatnonzero(rule)[[0, -1]]
        if first == len(self.marks):
            return f"{self.name} is missing"
        if not self.ordered:
            return f"{self.name} = {self.marks[first]}"
        if last + 1 == len(self.marks):
            return f"{self.name} ≥ {self.marks[first]}"
        below = f"{self.name} < {self.marks[last + 1]}"
        return f"{self.marks[first]} ≤ {below}" if first else below


def cut(name: str, column: pd.Series) -> Bins:
    if not is_number(column) and not is_date(column):
        levels = commonest(column, 1, LEVELS)
        codes = lookup(levels, column)
        return Bins(
            name, np.where(codes < 0, len(levels) + column.notna(), codes), list(map(str, levels)), ordered=False
        )
    values = as_number(column)
    known = np.sort(values[~np.isnan(values)])
    starts = np.unique(known)
    if len(starts) > RANGES:
        starts = np.unique(known[np.arange(RANGES) * len(known) // RANGES])
    codes = np.where(np.isnan(values), len(starts), np.searchsorted(starts, values, side="right") - 1)
    return Bins(name, codes, [_mark(start, is_date(column)) for start in starts], ordered=len(starts) > 2)


def _mark(value: float, date: bool) -> str:
    if date:
        return str(np.datetime64(int(value), "s")).replace("T", " ").removesuffix(" 00:00:00")
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@cache
def _rules(marks: int, ordered: bool) -> Array:
    runs = [(first, last) for first in range(marks) for last in range(first, marks if ordered else first + 1)]
    first, last = np.array([*runs, (marks, marks)]).T
    bins = np.arange(marks + 2)
    return np.asarray((first[:, None] <= bins) & (bins <= last[:, None]))
