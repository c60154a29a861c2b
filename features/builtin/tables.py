"""Columns from other tables: a side table joined or aggregated by key, and statistics of the original data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, deal
from oofstack.competition.errors import UserError, listing
from oofstack.competition.truth import Truth
from oofstack.features.block import KEYS, built_in
from oofstack.features.builtin.columns import (
    DAY,
    Names,
    as_number,
    as_text,
    chosen,
    framed,
    is_date,
    is_number,
    per_output,
)
from oofstack.features.builtin.numbers import GROUP_STATISTICS
from oofstack.features.keys import Key, KeyCoder
from oofstack.features.means import KeyMeans

On = Names | Mapping[str, str] | None
"""The key's columns, or for each the side table's name for it. None means the columns that the two share."""

PARTS = 5


def _comparable(own: pd.Series, other: pd.Series) -> pd.Series:
    """An id is text in the main table and may be a number in another, which has then lost its leading zeros."""
    if is_number(own) == is_number(other):
        return own
    return as_text(own).str.replace(r"^0+(?=\d)", "", regex=True)


def _match(rows: pd.DataFrame, table: pd.DataFrame | None, on: On) -> tuple[Array, Array, pd.DataFrame]:
    """Key codes for the rows and for the table's rows that have a key, and the other columns of those."""
    if table is None:
        raise UserError('A block that reads a side table needs its name: set table = "NAME".')
    if not isinstance(on, Mapping):
        shared = [name for name in rows if name in table] if on is None else chosen("column", on, rows.columns)
        on = dict(zip(shared, shared, strict=True))
    if not on:
        raise UserError(f"The side table ({listing(table.columns)}) shares no column with the rows. Set `on`.")
    chosen("column", list(on), rows.columns)
    theirs = chosen("column of the side table", list(on.values()), table.columns)
    table = table.dropna(subset=theirs)
    coder = KeyCoder()
    table_keys = pd.DataFrame({own: _comparable(table[other], rows[own]) for own, other in on.items()})
    table_codes = coder.codes(table_keys, list(on), {})
    row_keys = pd.DataFrame({own: _comparable(rows[own], table[other]) for own, other in on.items()})
    return coder.codes(row_keys, list(on), {}), table_codes, table.drop(columns=theirs)


def _values(table: pd.DataFrame, values: Names | None, most: int) -> dict[str, pd.Series]:
    """The columns to take, with dates as days since 1970."""
    names = table.columns[:most] if values is None else chosen("column of the side table", values, table.columns)
    table = table.reset_index(drop=True)
    return {name: pd.Series(as_number(table[name]) / DAY) if is_date(table[name]) else table[name] for name in names}


@built_in("joined")
def joined(
    rows: pd.DataFrame, table: pd.DataFrame | None = None, on: On = None, values: Names | None = None, most: int = 200
) -> pd.DataFrame:
    """The columns of a side table that has one row for each key."""
    row_codes, table_codes, others = _match(rows, table, on)
    keys = pd.Index(table_codes)
    if not keys.is_unique:
        raise UserError("The side table has several rows for one key. Use the block 'aggregates', or a longer `on`.")
    positions = keys.get_indexer(row_codes)
    made = {}
    for name, column in _values(others, values, most).items():
        made[name] = column.astype(np.float64 if is_number(column) else "category").reindex(positions).array
    return framed(made, rows)


@built_in("aggregates")
def aggregates(
    rows: pd.DataFrame,
    table: pd.DataFrame | None = None,
    on: On = None,
    values: Names | None = None,
    statistics: Names = ("mean", "min", "max", "sum"),
    most: int = 50,
) -> pd.DataFrame:
    """How many rows a side table has for the key, statistics of its numbers, and how many levels its others take."""
    row_codes, table_codes, others = _match(rows, table, on)
    asked = chosen("statistic", statistics, GROUP_STATISTICS)
    made = {"matching rows": pd.Series(table_codes).value_counts().reindex(row_codes, fill_value=0).to_numpy()}
    for name, column in _values(others, values, most).items():
        summary = column.groupby(table_codes).agg(asked if is_number(column) else ["nunique"])
        for statistic, found in summary.reindex(row_codes).items():
            made[f"{statistic} of {name}"] = found.to_numpy(dtype=np.float64)
    return framed(made, rows)


@built_in("original_statistics", columns=KEYS)
def original_statistics(
    rows: pd.DataFrame, original: pd.DataFrame, original_truth: Truth, smoothing: float = 5.0, most: int = 60
) -> pd.DataFrame:
    """The original data's mean target for each exact value of each column, and how often the value occurs there.

    The original's rows may be fitted on too. Each of them is given the statistics of other parts of the original,
    since a model would learn to trust a mean that holds the row's own label.
    """
    names = [name for name in rows if name in original and original[name].nunique() > 1][:most]
    if not names:
        return rows[[]]
    coder, theirs, ours = KeyCoder(), dict[Key, Array](), dict[Key, Array]()
    whole = coder.codes(original, names, theirs)
    size = coder.size(tuple(names))
    alone = np.flatnonzero(np.bincount(whole)[whole] == 1)
    twin_of = np.full(size, -1)
    twin_of[whole[alone]] = alone
    twins = twin_of[coder.codes(rows, names, ours)]
    part = deal(np.arange(len(original)), PARTS, 0)
    splits = [(np.flatnonzero(part != index), np.flatnonzero(part == index)) for index in range(PARTS)]
    means, made = KeyMeans(original_truth.dense, splits), dict[str, Array]()
    for name in names:
        their_codes, codes, levels = theirs[name,], ours[name,], coder.size((name,))
        table, nested = means.nested(their_codes, levels, smoothing)
        encoded = np.where(twins >= 0, nested[:, twins], table[:, codes])
        made.update(zip(per_output(f"original target by {name}", original_truth.outputs), encoded, strict=True))
        made[f"original count of {name}"] = np.bincount(their_codes, minlength=levels)[codes] - (twins >= 0)
    return framed(made, rows)
