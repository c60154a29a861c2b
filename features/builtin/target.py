"""Target encoding of columns and their combinations."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import Self

import pandas as pd

from oofstack.competition.arrays import Array, Split
from oofstack.competition.truth import Truth
from oofstack.features.block import CATEGORIES, built_in
from oofstack.features.keys import Key, KeyCoder
from oofstack.features.means import KeyMeans


@built_in("target", columns=CATEGORIES, supervised=True)
class TargetEncoding:
    """The mean target of each key: every combination of up to `depth` columns (the first `most`), or else `keys`."""

    takes_truth = True

    def __init__(
        self, depth: int = 1, keys: Sequence[Sequence[str]] | None = None, smoothing: float = 10.0, most: int = 200
    ) -> None:
        self.depth, self.keys, self.smoothing, self.most = depth, keys, smoothing, most

    def fit(self, rows: pd.DataFrame, truth: Truth) -> Self:
        self.cross_fit(rows, truth, [])
        return self

    def cross_fit(self, rows: pd.DataFrame, truth: Truth, splits: Sequence[Split]) -> pd.DataFrame:
        self.outputs_, self.coder_ = truth.outputs, KeyCoder()
        self.tables_: dict[Key, Array] = {}
        means, known = KeyMeans(truth.dense, splits), dict[Key, Array]()
        encoded = {}
        for key in self._keys(rows):
            codes = self.coder_.codes(rows, key, known)
            self.tables_[key], encoded[key] = means.nested(codes, self.coder_.size(key), self.smoothing)
        return self._frame(encoded, rows.index)

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        known: dict[Key, Array] = {}
        encoded = {key: table.take(self.coder_.codes(rows, key, known), axis=1) for key, table in self.tables_.items()}
        return self._frame(encoded, rows.index)

    def _keys(self, rows: pd.DataFrame) -> list[Key]:
        if self.keys is not None:
            return [(key,) if isinstance(key, str) else tuple(key) for key in self.keys]
        every = (key for size in range(1, self.depth + 1) for key in combinations(rows.columns, size))
        return list(islice(every, max(self.most, rows.shape[1])))

    def _frame(self, encoded: dict[Key, Array], index: pd.Index) -> pd.DataFrame:
        columns = {
            encoding_name(key, output if len(self.outputs_) > 1 else None): column
            for key, values in encoded.items()
            for output, column in zip(self.outputs_, values, strict=True)
        }
        return pd.DataFrame(columns, index=index, copy=False)


def encoding_name(key: Sequence[str], output: str | None = None) -> str:
    return f"target by {' & '.join(key)}" + (f" ({output})" if output is not None else "")
