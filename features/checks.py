"""Checks on a user's block, whose breach would give wrong results silently."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api import types

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features.block import Block
from oofstack.features.frames import where

SAMPLE_ROWS, SINGLE_ROWS = 64, 4

Compute = Callable[[Array], pd.DataFrame]
"""The block's columns for the rows at these positions, were they the only rows."""


def sample_positions(rows: pd.DataFrame) -> Array:
    """A few shuffled rows. Some have gaps, since filling those with a column's mean is the commonest slip."""
    random = np.random.default_rng(0)
    head = rows.iloc[:5000].isna().to_numpy()
    gaps = head.argmax(axis=0)[head.any(axis=0)][:SAMPLE_ROWS]
    drawn = random.choice(len(rows), min(SAMPLE_ROWS, (len(rows) + 1) // 2), replace=False)
    return random.permutation(np.union1d(drawn, gaps))


def check_unchanged(block: Block, before: pd.DataFrame, after: pd.DataFrame) -> None:
    if not before.equals(after):
        changed = [
            name for name in after.columns.union(before.columns) if not after.get(name, after).equals(before.get(name))
        ]
        raise UserError(
            f"{where(block)} changed the rows that it was given ({', '.join(map(str, changed[:5]))}). "
            "Return new columns instead, or start with `rows = rows.copy()`. To mend raw values, use @prepare."
        )


def check_single_rows(block: Block, whole: pd.DataFrame, positions: Array, compute: Compute) -> None:
    """A sample holds all the common levels, and so hides codes that follow which levels there are."""
    for position in positions[:SINGLE_ROWS, None]:
        try:
            alone = compute(position)
        except Exception:  # as pandas may, on a lone row. Such a block is saved by the anchors
            continue
        shared = whole.select_dtypes("number").columns.intersection(alone.select_dtypes("number").columns)
        check_row_wise(block, whole.iloc[position][shared], alone[shared])


def check_row_wise(block: Block, expected: pd.DataFrame, found: pd.DataFrame) -> None:
    column = first_difference(expected, found)
    if column is not None:
        remedy = 'Declare it @block(scope="table"), or make it a transformer, which learns from the training rows.'
        if block.name == "prepare":
            remedy = "Mend with fixed values here, and do the rest in a block."
        raise UserError(
            f"{where(block)} does not work row by row: {column!r} comes out differently when other rows come with it, "
            f"so training and test rows would not match. {remedy}"
        )


def check_backward_looking(block: Block, whole: pd.DataFrame, times: pd.Series, compute: Compute) -> None:
    ordered = times.dropna().sort_values()
    for cut in ordered.iloc[[len(ordered) // 3, 2 * len(ordered) // 3]].unique():
        earlier = np.flatnonzero(times <= cut)
        column = first_difference(whole.iloc[earlier], compute(earlier))
        if column is not None:
            raise UserError(
                f"{where(block)} looks forward in time: {column!r} changes for earlier rows when later ones are taken "
                f"away. Under time folds, sort by {times.name!r} and use only earlier rows, as shift and expanding do."
            )


def first_difference(expected: pd.DataFrame, found: pd.DataFrame) -> str | None:
    """A column in which two frames of the same rows differ by more than rounding."""
    for name in expected.columns.symmetric_difference(found.columns):
        return str(name)
    for name in expected:
        left, right = expected[name], found[name]
        if types.is_numeric_dtype(left) and types.is_numeric_dtype(right):
            same = np.isclose(left.to_numpy(float), right.to_numpy(float), rtol=1e-6, atol=1e-9, equal_nan=True)
        else:
            same = (left.to_numpy(object) == right.to_numpy(object)) | (
                left.isna().to_numpy() & right.isna().to_numpy()
            )
        if not same.all():
            return str(name)
    return None
