"""Blocks' frames as one float32 matrix, through a stored description of its columns."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features.keys import commonest, lookup
from oofstack.models.protocol import Matrix

Frames: TypeAlias = Mapping[str, pd.DataFrame]
"""Each block's columns, for the same rows."""
Columns: TypeAlias = list[dict[str, Any]]
"""For each column of a matrix: its `block` and `name`, and either its `levels` or the `origin` of its numbers."""

LARGEST = 1e30
BAND = 16
"""Columns that are turned into rows together: a cache line's worth, and never a second whole matrix."""


def describe_columns(frames: Frames, rows: Array | slice = slice(None), without: Collection[str] = ()) -> Columns:
    """Learn the columns from the fitting `rows`. `without` names columns to leave out."""
    columns: Columns = []
    for block, frame in frames.items():
        for name, column in frame.items():
            if name in without:
                continue
            if types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column):
                columns.append({"block": block, "name": name, "origin": _origin(column, rows)})
            else:
                columns.append({"block": block, "name": name, "levels": _levels(column.iloc[rows])})
    return columns


def assemble(frames: Frames, columns: Columns, rows: Array | slice = slice(None)) -> Matrix:
    """Columns are found by name, so their order in the frames does not matter. With none, there is one of zeros."""
    count = len(np.arange(len(next(iter(frames.values()))))[rows])
    values = np.zeros((count, max(len(columns), 1)), dtype=np.float32)
    by_column = np.empty((min(len(columns), BAND), count), dtype=np.float32)
    for start in range(0, len(columns), BAND):
        band = columns[start : start + BAND]
        for target, described in zip(by_column, band, strict=False):
            _fill(target, frames[described["block"]], described, rows)
        values[:, start : start + BAND] = by_column[: len(band)].T
    levels = tuple(max(len(described["levels"]), 1) if "levels" in described else 0 for described in columns)
    return Matrix(values, levels or (0,))


def _fill(target: Array, frame: pd.DataFrame, described: Mapping[str, Any], rows: Array | slice) -> None:
    name = described["name"]
    if name not in frame:
        raise UserError(
            f"The block {described['block']!r} gave the column {name!r} for training, but not for these rows. "
            'Make its columns the same for any rows, or declare it @block(scope="table").'
        )
    if "levels" in described:
        codes = lookup(pd.Index(described["levels"]), frame[name].iloc[rows])
        target[:] = np.where(codes < 0, np.nan, codes)
        return
    values = _numbers(frame[name])[rows]
    values = values - described["origin"] if described["origin"] else values
    with np.errstate(over="ignore"):
        target[:] = values
    if not (np.abs(target) < LARGEST).all(where=~np.isnan(target)):
        target[:] = np.where(np.isfinite(values), np.clip(values, -LARGEST, LARGEST), np.nan)


def _numbers(column: pd.Series) -> Array:
    if types.is_datetime64_any_dtype(column):
        return np.asarray((column - pd.Timestamp(0)).dt.total_seconds())
    if not types.is_numeric_dtype(column):  # only gaps, in these few rows
        return np.asarray(pd.to_numeric(column.astype(object), errors="coerce"), dtype=np.float64)
    return np.asarray(column.to_numpy())


def _origin(column: pd.Series, rows: Array | slice) -> float:
    """Timestamps and long codes are measured from their least value, since float32 would blur them."""
    if column.dtype in (np.float32, np.bool_):
        return 0
    least = np.fmin.reduce(_numbers(column)[rows])
    return least.item() if 2**20 < least < LARGEST else 0


def _levels(column: pd.Series) -> list[str]:
    """The commonest first. A level seen once is left out, so that models learn what to do with unseen ones."""
    return list(commonest(column, 2).tolist())
