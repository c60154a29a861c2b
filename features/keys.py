"""Columns, and combinations of columns, as integer codes that new rows can be given too."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array

Key = tuple[str, ...]


def lookup(levels: pd.Index, column: pd.Series) -> Array:
    """Each value's position among `levels`, or -1 if it is missing or not among them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(np.append(levels.get_indexer(column.cat.categories), -1)[column.cat.codes.to_numpy()])
    return np.asarray(levels.get_indexer(column))


def factorize(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes (-1 for a missing value), and the levels that occur, in order of appearance."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        seen = pd.unique(codes)
        seen = seen[seen >= 0]
        renumbered = np.full(len(column.cat.categories) + 1, -1)
        renumbered[seen] = np.arange(len(seen))
        return renumbered[codes], column.cat.categories[seen]
    codes, levels = pd.factorize(column)
    return codes, levels


def as_category(column: pd.Series) -> pd.Categorical:
    """Each value spelt the same whatever its type, so 3 and 3.0 alike. Gaps stay gaps."""
    codes, levels = pd.factorize(column)
    spelt = [str(int(level) if isinstance(level, float) and level.is_integer() else level) for level in levels]
    return pd.Series([*spelt, None], dtype=object).astype("category").array[codes]


def commonest(column: pd.Series, min_count: int, most: int | None = None) -> pd.Index:
    """Up to `most` of the levels that occur at least `min_count` times, the commonest first."""
    codes, levels = factorize(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    order = np.argsort(-counts, kind="stable")[:most]
    return levels[order[counts[order] >= min_count]]


class KeyCoder:
    """Learns the levels of keys from the first rows that it codes, and holds to them for later rows.

    A key's codes run from 0 to `size(key) - 1`. Missing is a level like any other, and the last code means unseen.
    """

    def __init__(self) -> None:
        self._levels: dict[Key, pd.Index] = {}

    def size(self, key: Key) -> int:
        return len(self._levels[key]) + (2 if len(key) == 1 else 1)

    def codes(self, rows: pd.DataFrame, key: Sequence[str], known: dict[Key, Array]) -> Array:
        """`known` holds the codes worked out so far for these same rows, which longer keys build on."""
        key = tuple(key)
        if key not in known:
            known[key] = self._single(rows[key[0]], key) if len(key) == 1 else self._combined(rows, key, known)
        return known[key]

    def _single(self, column: pd.Series, key: Key) -> Array:
        if key not in self._levels:
            codes, self._levels[key] = factorize(column)
            return np.asarray(codes + 1)
        codes = lookup(self._levels[key], column) + 1
        return np.where((codes == 0) & column.notna().to_numpy(), self.size(key) - 1, codes)

    def _combined(self, rows: pd.DataFrame, key: Key, known: dict[Key, Array]) -> Array:
        last = self.codes(rows, key[-1:], known)
        joined = self.codes(rows, key[:-1], known) * self.size(key[-1:]) + last
        if key not in self._levels:
            codes, levels = pd.factorize(joined)
            self._levels[key] = pd.Index(levels)
            return np.asarray(codes)
        return np.asarray(self._levels[key].get_indexer(joined) % self.size(key))
