"""Generated columns, made from a list of short descriptions: what the search finds, and what a user pins."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, Split
from oofstack.competition.errors import unknown
from oofstack.competition.truth import Truth
from oofstack.features.block import Kinds, built_in
from oofstack.features.builtin.target import TargetEncoding, encoding_name
from oofstack.features.keys import Key, KeyCoder
from oofstack.features.means import KeyMeans

Feature = tuple[str, ...]
"""An operation, then its columns: ("/", a, b), ("target", *key), ("count", *key), ("mean", value, *key) or
("offset", value, *key), which is the value less its group's mean."""

SEARCHED = Kinds(("number", "category", "date"))
ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "/": np.divide,
    "-": np.subtract,
    "*": np.multiply,
    "+": np.add,
}
PINNED = "pinned"
"""The block that holds what a user has pinned."""
GROUPED = ("count", "mean", "offset")


def feature_name(feature: Sequence[str]) -> str:
    operation, *columns = feature
    if operation in ARITHMETIC:
        return f" {operation} ".join(columns)
    if operation == "target":
        return encoding_name(columns)
    if operation == "count":
        return f"count of {' & '.join(columns)}"
    mean = f"mean {columns[0]} by {' & '.join(columns[1:])}"
    return mean if operation == "mean" else f"{columns[0]} - {mean}"


def with_days(rows: pd.DataFrame) -> pd.DataFrame:
    """Timestamps as seconds, and beside each its day, which is often the key that matters."""
    seconds = {
        name: (column - pd.Timestamp(0)).dt.total_seconds() for name, column in rows.select_dtypes("datetime").items()
    }
    return rows.assign(**seconds, **{f"date of {name}": column // 86400 for name, column in seconds.items()})


def numbers(rows: pd.DataFrame, name: str) -> Array:
    return np.asarray(rows[name].to_numpy(dtype=np.float64, na_value=np.nan))


@built_in("found", columns=SEARCHED, needs=["dates"], supervised=True)
class Found:
    takes_truth = True

    def __init__(self, features: Sequence[Sequence[str]] = ()) -> None:
        self.features = [tuple(feature) for feature in features]
        for operation, *_ in self.features:
            if operation not in (*ARITHMETIC, *GROUPED, "target"):
                raise unknown("operation", operation, [*ARITHMETIC, *GROUPED, "target"])

    def columns_read(self, rows: pd.DataFrame) -> list[str]:
        """So that the others need not be copied for each fold."""
        named = {name for _, *names in self.features for name in names}
        return [name for name in rows if name in named or f"date of {name}" in named]

    def fit(self, rows: pd.DataFrame, truth: Truth) -> Self:
        self.cross_fit(rows, truth, [])
        return self

    def cross_fit(self, rows: pd.DataFrame, truth: Truth, splits: Sequence[Split]) -> pd.DataFrame:
        """Counts and group means are cross-fitted too, so that a row is no part of its own, as with new rows."""
        rows = with_days(rows)
        self.encoding_ = TargetEncoding(keys=[key for operation, *key in self.features if operation == "target"])
        encoded = self.encoding_.cross_fit(rows, truth, splits)
        self.tables_: dict[Feature, Array] = {}
        coder, known = KeyCoder(), dict[Key, Array]()
        self.coder_ = coder
        means: dict[str, KeyMeans] = {}

        def grouped(feature: Feature, key: Key) -> Array:
            codes = coder.codes(rows, key, known)
            if feature[0] == "count":
                self.tables_[feature], nested = _shares(codes, coder.size(key), splits)
                return nested
            if feature[1] not in means:
                means[feature[1]] = KeyMeans(_filled(numbers(rows, feature[1]))[:, None], splits)
            table, nested = means[feature[1]].nested(codes, coder.size(key), smoothing=1.0)
            self.tables_[feature] = table[0]
            return np.asarray(nested[0])

        return self._frame(rows, encoded, grouped)

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = with_days(rows)
        known: dict[Key, Array] = {}
        encoded = self.encoding_.transform(rows)
        return self._frame(
            rows, encoded, lambda feature, key: self.tables_[feature][self.coder_.codes(rows, key, known)]
        )

    def _frame(
        self, rows: pd.DataFrame, encoded: pd.DataFrame, grouped: Callable[[Feature, Key], Array]
    ) -> pd.DataFrame:
        columns = {}
        with np.errstate(all="ignore"):
            for feature in self.features:
                operation, first, *rest = feature
                if operation in ARITHMETIC:
                    values = ARITHMETIC[operation](numbers(rows, first), numbers(rows, rest[0]))
                elif operation in GROUPED:
                    values = grouped(feature, feature[1:] if operation == "count" else feature[2:])
                    values = numbers(rows, first) - values if operation == "offset" else values
                else:
                    continue
                values = values.astype(np.float32)
                columns[feature_name(feature)] = np.where(np.isfinite(values), values, np.float32(np.nan))
        return pd.DataFrame({**columns, **dict(encoded.items())}, index=rows.index, copy=False)


def _filled(values: Array) -> Array:
    known = np.isfinite(values)
    return values if known.all() else np.where(known, values, values[known].mean() if known.any() else 0.0)


def _shares(codes: Array, size: int, splits: Sequence[Split]) -> tuple[Array, Array]:
    """Each level's share of all the rows, and each row's level's share of the rows that its split fits on."""
    nested = np.full(len(codes), np.nan)
    for fit, valid in splits:
        nested[valid] = np.bincount(codes[fit], minlength=size)[codes[valid]] / len(fit)
    return np.bincount(codes, minlength=size) / len(codes), nested
