"""Names for the array types that signatures use."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Split: TypeAlias = tuple[Array, Array]
"""Positions to fit on, and positions to validate on."""
