"""Imputation, bounds and level numbering, learnt from the fitting rows, for the families that are not trees."""

from collections.abc import Iterator

import numpy as np

from oofstack.competition.arrays import Array, sample_rows
from oofstack.models.protocol import Matrix, State

_SAMPLE_CELLS = 2_000_000
_CHUNK_CELLS = 2_000_000


def chunks(count: int, width: int) -> Iterator[slice]:
    """Runs of rows that fit in a few megabytes. There is always one, so that no rows give an empty result."""
    size = max(64, _CHUNK_CELLS // max(width, 1))
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def sorted_numbers(matrix: Matrix) -> list[Array]:
    """For each numeric column, a sorted float64 sample of the values present: a lone zero if there are none."""
    most = int(np.clip(_SAMPLE_CELLS // max(len(matrix.levels), 1), 2_000, 50_000))
    sample = matrix.values[sample_rows(len(matrix), most)]
    columns = np.sort(np.ascontiguousarray(sample[:, matrix.numeric].T), axis=1).astype(np.float64)
    present = np.isfinite(columns).sum(axis=1)
    return [column[:count] if count else np.zeros(1) for column, count in zip(columns, present, strict=True)]


def quantiles(ordered: Array, shares: Array | list[float]) -> Array:
    """The values of a sorted array that stand nearest to these shares of its length."""
    positions: Array = np.rint(np.multiply(shares, len(ordered) - 1)).astype(int)
    return ordered[positions]


def fit_scaling(samples: list[Array]) -> State:
    """Each column's median, spread, and the bounds beyond which a value counts as an outlier."""
    summary = np.zeros((4, len(samples)))
    for column, ordered in enumerate(samples):
        low, lower, median, upper, high = quantiles(ordered, [0.01, 0.25, 0.5, 0.75, 0.99])
        reach = high - low or np.inf
        low, high = max(ordered[0], low - reach), min(ordered[-1], high + reach)
        # The quartiles of a column that is mostly one value say nothing of the rest of it.
        spread = max((upper - lower) / 1.35, 0.5 * ordered.clip(low, high).std()) or 1.0
        summary[:, column] = median, spread, low, high
    return dict(zip(("median", "spread", "low", "high"), summary, strict=True))


def squash(scaling: State, numbers: Array) -> Array:
    """(row, column) float32 within ±3: robustly scaled, with the tails drawn in smoothly and gaps at the median."""
    scaled = (numbers.clip(scaling["low"], scaling["high"]) - scaling["median"]) / scaling["spread"]
    scaled[np.isnan(scaled)] = 0
    squashed: Array = (scaled / np.sqrt(1 + (scaled / 3) ** 2)).astype(np.float32)
    return squashed


def level_slots(matrix: Matrix, columns: list[int] | Array, kept: Array) -> Array:
    """(row, column) positions in one table for the levels of all these columns.

    A column takes `kept + 1` slots: one for each of its commonest levels, and the last for rare and missing ones.
    """
    starts = np.cumsum(kept + 1) - (kept + 1)
    slots: Array = np.fmin(matrix.values[:, columns], kept.astype(np.float32)).astype(np.int32)
    slots += starts.astype(np.int32)
    return slots


def kept_levels(matrix: Matrix, most: int) -> Array:
    """How many levels each categorical column keeps, so that all together have at most about `most`."""
    levels = np.array([matrix.levels[column] for column in matrix.categorical], dtype=np.int64)
    cap = most
    while cap > 1 and np.minimum(levels, cap).sum() > most:
        cap = cap * 3 // 4
    return np.minimum(levels, cap)


def one_hot(matrix: Matrix, most: int) -> tuple[Array, Array]:
    """(row, flag) for each categorical column's `most` commonest levels and the rest, and each column's flag count."""
    kept = np.minimum(np.array(matrix.levels, dtype=np.int64)[matrix.categorical], most)
    flags = np.zeros((len(matrix), (kept + 1).sum()), dtype=np.float32)
    np.put_along_axis(flags, level_slots(matrix, matrix.categorical, kept), 1, axis=1)
    return flags, kept + 1
