"""Smoothed means by key, both over all rows and out of fold: the arithmetic of target encoding."""

from collections.abc import Sequence

import numpy as np

from oofstack.competition.arrays import Array, Split


class KeyMeans:
    """Means of `values` (row, output) within the levels of any key, each pulled towards the overall mean."""

    def __init__(self, values: Array, splits: Sequence[Split] = ()) -> None:
        self._values = np.ascontiguousarray(values.T, dtype=np.float64)
        self._prior = self._values.mean(axis=1)
        self._splits = splits
        self._priors = np.array([self._values[:, fit].mean(axis=1) for fit, _ in splits])
        self._part = np.full(len(values), -1)
        for index, (_, valid) in enumerate(splits):
            self._part[valid] = index
        whole = all(len(fit) + len(valid) == len(values) for fit, valid in splits)
        self._partition = whole and bool((self._part >= 0).all())

    def table(self, codes: Array, size: int, smoothing: float) -> Array:
        """(output, level), from all rows."""
        sums = np.stack([np.bincount(codes, column, size) for column in self._values])
        return _smooth(sums, np.bincount(codes, minlength=size), self._prior[:, None], smoothing)

    def nested(self, codes: Array, size: int, smoothing: float) -> tuple[Array, Array]:
        """The table, and (output, row) values that each come from the rows that the row's split fits on."""
        if not self._partition:
            return self.table(codes, size, smoothing), self._split_by_split(codes, size, smoothing)
        # Each split fits on all the others' rows, so one count by (split, level) serves them all.
        parts = len(self._splits)
        cells = self._part * size + codes
        counts = np.bincount(cells, minlength=parts * size).reshape(parts, size)
        sums = np.stack([np.bincount(cells, column, parts * size).reshape(parts, size) for column in self._values])
        total_counts, total_sums = counts.sum(axis=0), sums.sum(axis=1)
        others = _smooth(total_sums[:, None] - sums, total_counts - counts, self._priors.T[:, :, None], smoothing)
        table = _smooth(total_sums, total_counts, self._prior[:, None], smoothing)
        return table, others.reshape(len(sums), -1).take(cells, axis=1)

    def _split_by_split(self, codes: Array, size: int, smoothing: float) -> Array:
        encoded = np.full(self._values.shape, np.nan, dtype=np.float32)
        for fit, valid in self._splits:
            encoded[:, valid] = KeyMeans(self._values[:, fit].T).table(codes[fit], size, smoothing)[:, codes[valid]]
        return encoded


def _smooth(sums: Array, counts: Array, prior: Array, smoothing: float) -> Array:
    return np.asarray(prior + (sums - counts * prior) / np.maximum(counts + smoothing, 1e-12), dtype=np.float32)
