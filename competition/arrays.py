"""Names for the array types that signatures use, and samples of rows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Split: TypeAlias = tuple[Array, Array]
"""Positions to fit on, and positions to validate on."""


def sample_rows(count: int, most: int, seed: int = 0) -> Array | slice:
    """All rows, which then need no copy, or a random `most` of them in their own order."""
    if count <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
