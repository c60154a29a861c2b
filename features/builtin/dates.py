"""Parts of dates, their cycles, and the gaps between them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features.block import DATES, built_in
from oofstack.features.builtin.columns import DAY, Names, as_number, chosen, framed, is_date

PARTS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "elapsed days": lambda dates: pd.Series(as_number(dates) / DAY, index=dates.index),
    "year": lambda dates: dates.dt.year,
    "month": lambda dates: dates.dt.month,
    "day": lambda dates: dates.dt.day,
    "weekday": lambda dates: dates.dt.day_of_week,
    "day of year": lambda dates: dates.dt.day_of_year,
    "hour": lambda dates: dates.dt.hour,
    "minute": lambda dates: dates.dt.minute,
}

CYCLES: dict[str, Callable[[pd.Series], pd.Series]] = {
    "year": lambda dates: (dates.dt.day_of_year - 1) / (365 + dates.dt.is_leap_year),
    "month": lambda dates: (dates.dt.day - 1) / dates.dt.days_in_month,
    "week": lambda dates: dates.dt.day_of_week / 7,
    "day": lambda dates: (dates.dt.hour + dates.dt.minute / 60) / 24,
}
"""How far through each cycle a date lies, from 0 to 1."""


def _dates(column: pd.Series) -> pd.Series:
    if not is_date(column):
        raise UserError(f"The column {column.name!r} does not hold dates. Name date columns in `columns`.")
    return column


@built_in("dates", columns=DATES)
@dataclass
class DateParts:
    """Elapsed time and calendar parts, less those that never vary, such as the hour of a plain date."""

    parts: Names = tuple(PARTS)

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        parts = chosen("part of a date", self.parts, PARTS)
        distinct = {name: _dates(column).drop_duplicates() for name, column in rows.items()}
        self.kept = {name: [part for part in parts if PARTS[part](own).nunique() > 1] for name, own in distinct.items()}
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made: dict[str, Array] = {}
        for name, parts in self.kept.items():
            codes, dates = pd.factorize(rows[name], use_na_sentinel=False)
            made |= {f"{part} of {name}": as_number(PARTS[part](dates.to_series()))[codes] for part in parts}
        return framed(made, rows)


@built_in("date_cycles", columns=DATES)
def date_cycles(rows: pd.DataFrame, cycles: Names = ("year", "week", "day")) -> pd.DataFrame:
    """Each cycle as a point on a circle, so that December lies next to January."""
    made = {}
    for name, column in rows.items():
        codes, dates = pd.factorize(_dates(column), use_na_sentinel=False)
        for cycle in chosen("cycle", cycles, CYCLES):
            angle = 2 * np.pi * as_number(CYCLES[cycle](dates.to_series()))
            made[f"sine of {name} in its {cycle}"] = np.sin(angle)[codes]
            made[f"cosine of {name} in its {cycle}"] = np.cos(angle)[codes]
    return framed(made, rows)


@built_in("date_gaps", columns=DATES)
def date_gaps(rows: pd.DataFrame, most: int = 30) -> pd.DataFrame:
    """The days between each pair of dates."""
    seconds = {name: as_number(_dates(column)) for name, column in rows.items()}
    pairs = islice(combinations(seconds, 2), most)
    made = {f"days from {first} to {second}": (seconds[second] - seconds[first]) / DAY for first, second in pairs}
    return framed(made, rows)
