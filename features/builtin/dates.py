"""Parts of dates, their cycles, and the gaps between them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.errors import UserError
from oofstack.features.block import DATES, built_in
from oofstack.features.builtin.columns import DAY, Names, as_number, chosen, is_date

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
        self.kept = [(name, part) for name in rows for part in parts if PARTS[part](_dates(rows[name])).nunique() > 1]
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = {f"{part} of {name}": as_number(PARTS[part](rows[name])) for name, part in self.kept}
        return pd.DataFrame(made, index=rows.index)


@built_in("date_cycles", columns=DATES)
def date_cycles(rows: pd.DataFrame, cycles: Names = ("year", "week", "day")) -> pd.DataFrame:
    """Each cycle as a point on a circle, so that December lies next to January."""
    made = {}
    for name, column in rows.items():
        for cycle in chosen("cycle", cycles, CYCLES):
            angle = 2 * np.pi * as_number(CYCLES[cycle](_dates(column)))
            made[f"sine of {name} in its {cycle}"] = np.sin(angle)
            made[f"cosine of {name} in its {cycle}"] = np.cos(angle)
    return pd.DataFrame(made, index=rows.index)


@built_in("date_gaps", columns=DATES)
def date_gaps(rows: pd.DataFrame, most: int = 30) -> pd.DataFrame:
    """The days between each pair of dates."""
    seconds = {name: as_number(_dates(column)) for name, column in rows.items()}
    pairs = islice(combinations(seconds, 2), most)
    made = {f"days from {first} to {second}": (seconds[second] - seconds[first]) / DAY for first, second in pairs}
    return pd.DataFrame(made, index=rows.index)
