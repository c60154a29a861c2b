"""Arithmetic on numbers, other scales for them, and statistics along rows and within groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations, combinations_with_replacement, islice
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features.block import KEYS, NUMBERS, built_in
from oofstack.features.builtin.columns import (
    Names,
    as_number,
    as_numbers,
    chosen,
    finite,
    framed,
    is_number,
    value_columns,
)
from oofstack.features.builtin.found import ARITHMETIC
from oofstack.features.builtin.timeline import key_codes
from oofstack.features.keys import KeyCoder

Pairs = Sequence[Sequence[str]] | None

GROUP_STATISTICS = ("mean", "std", "min", "max", "median", "sum", "count", "nunique")
SCALES: dict[str, Callable[[Array], tuple[float, float]]] = {
    "standard": lambda known: (known.mean(), known.std()),
    "robust": lambda known: (np.median(known), np.ptp(np.quantile(known, [0.25, 0.75]))),
    "range": lambda known: (known.min(), np.ptp(known)),
}
"""A column's centre and spread."""


def _arithmetic(rows: pd.DataFrame, sign: str, pairs: Pairs, most: int) -> pd.DataFrame:
    made, number = {}, cache(lambda name: as_number(rows[name]))
    for pair in islice(combinations(rows.columns, 2), most) if pairs is None else pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise UserError(f'`pairs` holds {pair!r}. Give a list of pairs of columns, as in [["price", "area"]].')
        first, second = map(number, chosen("column", pair, rows.columns))
        with np.errstate(all="ignore"):
            made[f" {sign} ".join(pair)] = finite(ARITHMETIC[sign](first, second))
    return framed(made, rows)


@built_in("ratios", columns=NUMBERS)
def ratios(rows: pd.DataFrame, pairs: Pairs = None, most: int = 100) -> pd.DataFrame:
    """The first of each pair over the second. Division by zero gives a gap."""
    return _arithmetic(rows, "/", pairs, most)


@built_in("differences", columns=NUMBERS)
def differences(rows: pd.DataFrame, pairs: Pairs = None, most: int = 100) -> pd.DataFrame:
    """The first of each pair less the second."""
    return _arithmetic(rows, "-", pairs, most)


@built_in("products", columns=NUMBERS)
def products(rows: pd.DataFrame, pairs: Pairs = None, most: int = 100) -> pd.DataFrame:
    """The product of each pair."""
    return _arithmetic(rows, "*", pairs, most)


@built_in("polynomials", columns=NUMBERS)
def polynomials(rows: pd.DataFrame, degree: int = 2, most: int = 100) -> pd.DataFrame:
    """Every product of two to `degree` columns, powers included."""
    values = {name: as_number(column) for name, column in rows.items()}
    terms = (term for size in range(2, degree + 1) for term in combinations_with_replacement(values, size))
    with np.errstate(all="ignore"):
        made = {
            " * ".join(term): finite(reduce(np.multiply, map(values.__getitem__, term))) for term in islice(terms, most)
        }
    return framed(made, rows)


@built_in("digits", columns=NUMBERS)
def digits(rows: pd.DataFrame, places: int | Sequence[int] = (1, 0, -1, -2), most: int = 25) -> pd.DataFrame:
    """The digit at each power of ten: 0 is the units, and -1 the first after the point."""
    made = {}
    for name in rows.columns[:most]:
        size = np.abs(as_number(rows[name]))
        for place in places if isinstance(places, Sequence) else [places]:
            # 0.29 is stored as 0.28999..., so the shifted number is nudged up by a few units of rounding.
            made[f"{10.0**place:g}s digit of {name}"] = np.floor(size / 10.0**place * (1 + 1e-15)) % 10
    return framed(made, rows)


def _known(column: pd.Series) -> Array:
    """The column's values, or a lone zero if it has none."""
    values = as_number(column)
    return values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)


def _each(rows: pd.DataFrame, title: str, change: Callable[[str, Array], Array]) -> pd.DataFrame:
    """Every column changed, with its gaps kept."""
    values = {name: as_number(column) for name, column in rows.items()}
    made = {title.format(name): np.where(np.isnan(own), np.nan, change(name, own)) for name, own in values.items()}
    return framed(made, rows)


@built_in("bins", columns=NUMBERS)
@dataclass
class Bins:
    """The number of each value's bin. Bins hold equal shares of the training rows, or are of equal width."""

    bins: int = 10
    strategy: str = "quantile"

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        chosen("way to bin", self.strategy, ("quantile", "width"))
        shares = np.arange(1, self.bins) / self.bins
        self.edges = {}
        for name, column in rows.items():
            known = np.sort(_known(column))
            self.edges[name] = np.unique(np.quantile(known if self.strategy == "quantile" else known[[0, -1]], shares))
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return _each(rows, "bin of {}", lambda name, values: np.searchsorted(self.edges[name], values))


@built_in("ranks", columns=NUMBERS)
class Ranks:
    """The share of training values below each value, with ties counted by half."""

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        self.known = {name: np.sort(_known(column)) for name, column in rows.items()}
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        def rank(name: str, values: Array) -> Array:
            known = self.known[name]
            levels, codes = np.unique(values, return_inverse=True)  # searching for sorted values is far quicker
            return np.asarray((known.searchsorted(levels) + known.searchsorted(levels, "right")) / (2 * len(known)))[
                codes
            ]

        return _each(rows, "rank of {}", rank)


@built_in("scaled", columns=NUMBERS)
@dataclass
class Scaled:
    """Numbers by mean and deviation ("standard"), by median and quartiles ("robust"), or from 0 to 1 ("range")."""

    strategy: str = "standard"

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        chosen("way to scale", self.strategy, SCALES)
        self.centres, self.spreads = {}, {}
        for name, column in rows.items():
            known = _known(column)
            self.centres[name], spread = SCALES[self.strategy](known)
            self.spreads[name] = spread if spread and np.ptp(known) else 1.0
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return _each(rows, "{}, scaled", lambda name, values: (values - self.centres[name]) / self.spreads[name])


@built_in("row_statistics", columns=NUMBERS)
def row_statistics(rows: pd.DataFrame, statistics: Names = ("mean", "std", "min", "max", "zeros")) -> pd.DataFrame:
    """Statistics along each row's numbers, gaps left out."""
    ways: dict[str, Callable[..., Array]] = {
        "mean": np.nanmean,
        "std": np.nanstd,
        "min": np.nanmin,
        "max": np.nanmax,
        "median": np.nanmedian,
        "sum": np.nansum,
        "zeros": lambda values, axis: (values == 0).sum(axis=axis),
    }
    values, made = as_numbers(rows), {}
    filled = ~np.isnan(values).all(axis=1)
    for statistic in chosen("statistic", statistics, ways) if rows.shape[1] else ():
        made[f"row {statistic}"] = column = np.full(len(rows), np.nan)
        column[filled] = ways[statistic](values[filled], axis=1)
    return framed(made, rows)


@built_in("group_statistics", columns=KEYS)
@dataclass
class GroupStatistics:
    """Statistics of numbers within the training rows' groups, and how far each value lies from its group's mean.

    `by` is one key, of one or more columns. Without it, each category is a key.
    """

    by: Names | None = None
    values: Names | None = None
    statistics: Names = ("mean", "std")
    most: int = 30

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        statistics = chosen("statistic", self.statistics, GROUP_STATISTICS)
        keys = [[name] for name, column in rows.items() if not is_number(column)]
        keys = keys if self.by is None else [chosen("column", self.by, rows.columns)]
        pairs = ((tuple(key), name) for key in keys for name in value_columns(rows, self.values, key, self.most))
        self.coder = KeyCoder()
        self.tables: dict[tuple[tuple[str, ...], str], pd.DataFrame] = {}
        groups = cache(lambda key: pd.Categorical(key_codes(rows, key, self.coder)))
        for key, name in islice(pairs, self.most):
            table = pd.Series(as_number(rows[name])).groupby(groups(key), observed=True).agg(statistics)
            self.tables[key, name] = table.set_axis(table.index.astype(np.int64))
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made, codes = {}, cache(lambda key: key_codes(rows, key, self.coder))
        for (key, name), table in self.tables.items():
            for statistic, column in table.reindex(codes(key)).items():
                title = f"{statistic} {name} by {' & '.join(key)}"
                made[title] = column.to_numpy(dtype=np.float64)
                if statistic == "mean":
                    made[f"{name} - {title}"] = as_number(rows[name]) - made[title]
        return framed(made, rows)
