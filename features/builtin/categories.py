"""One-hot columns, counts, rare levels, crosses, and integers as categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Self

import numpy as np
import pandas as pd

from oofstack.features.block import CATEGORIES, NUMBERS, built_in
from oofstack.features.builtin.columns import Names, as_number, as_text, chosen, framed
from oofstack.features.builtin.timeline import Timeline, key_codes
from oofstack.features.keys import as_category, commonest, lookup

RARE = "(rare)"


@built_in("one_hot", columns=CATEGORIES)
@dataclass
class OneHot:
    """A flag for each of a column's commonest levels."""

    levels: int = 20
    min_count: int = 2
    most: int = 50

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        self.kept = {name: commonest(rows[name], self.min_count, self.levels) for name in rows.columns[: self.most]}
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = {}
        for name, levels in self.kept.items():
            codes = lookup(levels, rows[name])
            for code, level in enumerate(as_text(levels.to_series())):
                made[f"{name} is {level}"] = (codes == code).astype(np.int8)
        return framed(made, rows)


@built_in("counts", scope="table")
def counts(
    rows: pd.DataFrame,
    keys: Sequence[Names] | None = None,
    most: int = 100,
    time: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """How many rows, training and test together, share each category, or each of `keys`.

    With a time column it is the level's share of all earlier rows, since a count so far would only ever grow.
    """
    if keys is None:
        # It asks for every column, so as to get the time. If the id is not among them, the user has picked them.
        picked = id_column is not None and id_column not in rows
        offered = rows if picked else rows.select_dtypes("category")
        keys = [name for name in offered if name not in (time, id_column)][:most]
    listed = [chosen("column", key, rows.columns) for key in ([keys] if isinstance(keys, str) else keys)]
    if time and listed:
        earlier = np.maximum(Timeline(rows, (), time).count(), 1)
        shares = {f"share of {' & '.join(key)} so far": Timeline(rows, key, time).count() / earlier for key in listed}
        return framed(shares, rows)
    made = {}
    for key in listed:
        codes = key_codes(rows, key)
        made[f"count of {' & '.join(key)}"] = np.bincount(codes)[codes]
    return framed(made, rows)


@built_in("rare_levels", columns=CATEGORIES)
@dataclass
class RareLevels:
    """Categories whose rare and unseen levels are merged into one."""

    min_count: int = 10
    levels: int = 1_000

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        self.kept = {name: commonest(column, self.min_count, self.levels) for name, column in rows.items()}
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = {}
        for name, levels in self.kept.items():
            codes, spelt = lookup(levels, rows[name]), pd.Categorical([*as_text(levels.to_series()), RARE, None])
            made[f"{name}, rare merged"] = spelt[np.where(codes < 0, len(levels) + rows[name].isna(), codes)]
        return framed(made, rows)


@built_in("crosses", columns=CATEGORIES)
def crosses(rows: pd.DataFrame, depth: int = 2, keys: Sequence[Names] | None = None, most: int = 30) -> pd.DataFrame:
    """A category for each combination of `depth` columns, or for each of `keys`."""
    made = {}
    for names in islice(combinations(rows.columns, depth), most) if keys is None else keys:
        key = chosen("column", names, rows.columns)
        codes = pd.factorize(key_codes(rows, key))[0]
        firsts = np.flatnonzero(~pd.Index(codes).duplicated())
        parts = [as_text(rows[name].iloc[firsts]).fillna("(missing)") for name in key]
        levels = pd.Categorical([" & ".join(level) for level in zip(*parts, strict=True)])
        made[" & ".join(key)] = levels[codes]
    return framed(made, rows)


@built_in("as_categories", columns=NUMBERS)
@dataclass
class AsCategories:
    """Columns of whole numbers as categories. One with two values gains nothing by it."""

    levels: int = 10_000
    most: int = 50

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        distinct = {name: pd.Series(as_number(column)).dropna().unique() for name, column in rows.items()}
        whole = [name for name, values in distinct.items() if 2 < len(values) <= self.levels and not (values % 1).any()]
        self.kept = whole[: self.most]
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = {f"{name} as category": as_category(rows[name]) for name in self.kept}
        return framed(made, rows)
