"""Names for the array types that signatures use, and samples of rows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Split: TypeAlias = tuple[Array, Array]
"""Positions to fit on, and positions to validate on."""


def sample_rows(count: int, most: int, seed: int = 0, queries: Array | None = None) -> Array | slice:
    """All rows, which then need no copy, or a random `most` in their own order. `queries` are drawn one by one."""
    if count <= most:
        return slice(None)
    if queries is None:
        return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
    return np.sort(np.argsort(deal(queries, queries.max() + 1, seed), kind="stable")[:most])


def deal(units: Array, parts: int, seed: int) -> Array:
    """(row,): a random one of `parts` parts. `units` are codes from 0 up, and the rows of each stay together."""
    return np.asarray((np.random.default_rng(seed).permutation(units.max(initial=-1) + 1) % parts)[units])
