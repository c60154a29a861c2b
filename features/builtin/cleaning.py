"""Dropping useless columns, marking and filling gaps, and clipping outliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import digest
from oofstack.features.block import EVERY, KEYS, NUMBERS, built_in
from oofstack.features.builtin.columns import Names, as_number, chosen, framed, is_number, value_columns
from oofstack.features.builtin.timeline import Timeline, key_codes
from oofstack.features.keys import factorize


def _varies(column: pd.Series) -> bool:
    """The first rows nearly always settle it."""
    return bool(column.iloc[:1000].nunique(dropna=False) > 1 or column.nunique(dropna=False) > 1)


@built_in("cleaned", columns=KEYS)
@dataclass
class Cleaned:
    """The columns themselves, less those that are constant, mostly empty or a repeat of an earlier one."""

    max_missing: float = 0.95

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        firsts: dict[str, str] = {}
        for name, column in rows.items():
            if _varies(column) and column.isna().mean() <= self.max_missing:
                # Categories that differ only in the names of their levels say the same thing.
                content = as_number(column) if is_number(column) else factorize(column)[0].astype(np.int64)
                firsts.setdefault(digest(content.tobytes()), name)
        self.kept = list(firsts.values())
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.kept]


@built_in("missing", columns=EVERY)
@dataclass
class Missing:
    """A flag for each column that has gaps, those with the most first, and a count of the row's gaps."""

    most: int = 50

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        gaps = rows.isna().sum()
        self.flagged = list(gaps[gaps > 0].sort_values(ascending=False, kind="stable").index[: self.most])
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        gaps = rows.isna()
        made = {f"{name} is missing": gaps[name] for name in self.flagged}
        return pd.DataFrame({**made, "missing values": gaps.sum(axis=1)} if made else {}, index=rows.index, dtype=float)


@built_in("imputed", columns=NUMBERS)
@dataclass
class Imputed:
    """Numbers with their gaps filled by the training rows' median or mean, or by a constant."""

    strategy: str = "median"
    value: float = 0.0

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        chosen("way to impute", self.strategy, ("median", "mean", "constant"))
        self.fills = dict.fromkeys(rows, float(self.value))
        if self.strategy != "constant":
            learnt = framed({name: as_number(column) for name, column in rows.items()}, rows)
            self.fills |= getattr(learnt, self.strategy)().dropna().to_dict()
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        values = {name: as_number(column) for name, column in rows.items()}
        made = {f"{name}, filled": np.where(np.isnan(own), self.fills[name], own) for name, own in values.items()}
        return framed(made, rows)


@built_in("interpolated", scope="table")
def interpolated(
    rows: pd.DataFrame,
    values: Names | None = None,
    by: Names = (),
    along: str | None = None,
    most: int = 50,
    time: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Gaps filled on the line between their neighbours within a key, in the order of `along` or else of the rows.

    Where the competition has a time column, the later neighbour is not yet known, and the earlier one stands alone.
    """
    keys = chosen("column", by, rows.columns)
    names = value_columns(rows, values, [*keys, along, time, id_column], most)
    made = {}
    if time:
        timeline = Timeline(rows, keys, time)
        for name in names:
            own = as_number(rows[name])
            made[f"{name}, interpolated"] = np.where(np.isnan(own), timeline.latest(own), own)
        return framed(made, rows)
    places = as_number(rows[chosen("column", along, rows.columns)[0]]) if along else np.arange(len(rows), dtype=float)
    codes = key_codes(rows, keys)
    order = np.lexsort((places, codes))
    for name in names:
        own = as_number(rows[name])
        made[f"{name}, interpolated"] = _bridged(own, places, codes, order) if np.isnan(own).any() else own
    return framed(made, rows)


def _bridged(values: Array, places: Array, codes: Array, order: Array) -> Array:
    """`order` sorts the rows by key, then by place. A gap at either end of its key takes its one neighbour's value."""
    missing = np.isnan(values)
    gaps, known = np.flatnonzero(missing[order]), np.flatnonzero(~(missing | np.isnan(places))[order])
    if not len(known):
        return values
    later, gaps = np.searchsorted(known, gaps), order[gaps]
    before, after = (order[known.take(positions, mode="clip")] for positions in (later - 1, later))
    before = np.where(codes[before] == codes[gaps], before, after)
    after = np.where(codes[after] == codes[gaps], after, before)
    span = places[after] - places[before]
    share = (places[gaps] - places[before]) / np.where(span == 0, np.inf, span)
    between = values[before] + share * (values[after] - values[before])
    filled = values.copy()
    filled[gaps] = np.where(codes[before] == codes[gaps], between, np.nan)
    return filled


@built_in("clipped", columns=NUMBERS)
@dataclass
class Clipped:
    """Numbers held between two quantiles of the training rows."""

    low: float = 0.01
    high: float = 0.99

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        if not 0 <= self.low < self.high <= 1:
            raise UserError(f"`low` and `high` are quantiles, rising from 0 to 1, but are {self.low} and {self.high}.")
        self.limits = [pd.Series(as_number(column)).quantile([self.low, self.high]) for _, column in rows.items()]
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        limited = zip(rows.items(), self.limits, strict=True)
        made = {f"{name}, clipped": column.astype(float).clip(*limits) for (name, column), limits in limited}
        return framed(made, rows)
