"""How much one column says about the target, in whatever shape."""

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.features.keys import factorize


def bin_codes(column: pd.Series, bins: int = 16) -> Array:
    """A code from 0 for each row: its level, or its quantile if the column has many numbers. Gaps have their own."""
    if not pd.api.types.is_numeric_dtype(column.dtype) or column.nunique() <= bins:
        return np.asarray(factorize(column)[0] + 1)
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    edges = np.nanquantile(values, np.arange(1, bins) / bins, method="lower")
    return np.asarray(np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1))


def explained_share(codes: Array, targets: Array) -> float:
    """The share of the variance of `targets` (row, output) that lies between the codes, less what chance would give."""
    centred, counts = targets - targets.mean(axis=0), np.bincount(codes)
    total, levels = float((centred**2).sum()), np.count_nonzero(counts)
    if not total or levels == len(codes):
        return 0.0
    between = sum((np.bincount(codes, column) ** 2 / np.maximum(counts, 1)).sum() for column in centred.T)
    return float(1 - (1 - between / total) * (len(codes) - 1) / (len(codes) - levels))


def mutual_information(first: Array, second: Array) -> float:
    """Between two arrays of codes, in nats."""
    return _entropy(first) + _entropy(second) - _entropy(first * (second.max() + 1) + second)


def _entropy(codes: Array) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(-(shares * np.log(shares)).sum())
