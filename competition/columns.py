"""Cells as typed columns: numbers, categories, text or dates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, as_text, encoded, flags
from oofstack.competition.dates import look_like_dates, to_dates
from oofstack.competition.numerals import ODD_SHARE, says_missing, to_numbers
from oofstack.competition.settings import Kind

_LARGEST = float(np.finfo(np.float32).max)
_EXACT = 2**53
_RESPELLINGS = (("(?i)^true$", "True"), ("(?i)^false$", "False"), (r"^(-?\d+)\.0$", r"\1"))
"""Levels that spreadsheets and pandas respell when they save a table."""
_PANDAS_READS_AS_MISSING = ("NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan")


@dataclass(frozen=True, eq=False)
class Column:
    kind: Kind
    values: Any
    """(row,): a numpy array, a Categorical or an array of strings."""
    note: str | None = None
    day_first: bool | None = None


def type_column(
    name: str, cells: Cells, kind: Kind | None = None, day_first: bool | None = None, *, key: bool = False
) -> Column:
    """As `kind`, or else as the cells suggest. A `key` is a number only where that keeps all its values apart."""
    if kind == "date" or (kind is None and not _numeric(cells[:200]) and look_like_dates(cells)):
        dates, day_first = to_dates(name, cells, day_first)
        column = Column("date", dates, _lost(name, cells, np.isnat(dates), "dates"), day_first)
        if kind or np.isnat(dates).sum() - cells.null_count <= len(cells) / 2:
            return column
    note = None
    if kind == "number" or (kind is None and not _plainly_words(cells)):
        numbers, odd = to_numbers(cells)
        if kind or (_mostly_numbers(numbers, odd) and (not key or _keeps_apart(cells, numbers))):
            numbers = _narrowed(numbers)
            return Column("number", numbers, _lost(name, cells, np.isnan(numbers), "usable numbers"))
        if 0 < odd.sum() < np.isfinite(numbers).sum() and not key:
            note = (
                f"Column {name!r} is not read as numbers, since {odd.sum():,} of its cells hold something else, "
                f"such as {cells[int(odd.argmax())].as_py()!r}. `columns` can set its type."
            )
    cells = as_text(cells)
    codes, levels = encoded(cells)
    if kind == "text" or (kind is None and not key and _is_prose(levels, len(cells) - cells.null_count)):
        return Column("text", cells.to_pandas().array, note)
    for pattern, replacement in _RESPELLINGS:
        levels = pc.replace_substring_regex(levels, pattern, replacement)
    vocabulary = levels.unique().sort()
    codes = np.append(pc.index_in(levels, vocabulary).to_numpy(), np.int32(-1))[codes]
    return Column("category", pd.Categorical.from_codes(codes, pd.Index(vocabulary.to_pandas()), validate=False), note)


def conform(column: Column, dtype: Any) -> Any:
    """New rows' values in a stored column's type, where nothing is lost. Unseen levels follow the stored ones."""
    if column.kind == "category":
        unseen = column.values.categories.difference(dtype.categories)
        return column.values.set_categories(dtype.categories.append(unseen) if len(unseen) else dtype.categories)
    return column.values.astype(np.float64) if column.kind == "number" and dtype.kind == "f" else column.values


def level_read_as_missing(column: Column) -> str | None:
    """In a column with no empty cell, the level that a missing value stands for once `pandas.read_csv` has read it."""
    if column.kind != "category" or not column.values.categories.isin(_PANDAS_READS_AS_MISSING).any():
        return None
    counts = column.values.value_counts()
    return None if column.values.isna().any() else str(counts[counts.index.isin(_PANDAS_READS_AS_MISSING)].idxmax())


def _numeric(cells: Cells) -> bool:
    if cells.type != TEXT:
        return not pa.types.is_timestamp(cells.type)
    return bool(flags(pc.match_substring_regex(cells, r"^-?\d*\.?\d+$")).sum() > len(cells) / 2)


def _plainly_words(cells: Cells) -> bool:
    """Whether the first cells already hold too many words for a column of numbers, which saves parsing the rest."""
    if cells.type != TEXT or _numeric(cells[:200]):
        return False
    spread = cells.take(np.arange(0, len(cells), max(len(cells) // 500, 1)))
    return bool(to_numbers(spread)[1].mean() > 0.5) if len(spread) else False


def _mostly_numbers(numbers: Array, odd: Array) -> bool:
    known = np.count_nonzero(~np.isnan(numbers))
    return bool(odd.sum() <= ODD_SHARE * (known + odd.sum()))


def _keeps_apart(cells: Cells, numbers: Array) -> bool:
    if numbers.dtype.kind == "f" and (np.abs(numbers) >= _EXACT).any():
        return False
    if cells.type != TEXT:
        return True
    padded = flags(pc.match_substring_regex(cells, r"^0\d")).any()
    return not padded and np.isnan(numbers).sum() == cells.null_count


def _narrowed(numbers: Array) -> Array:
    """Without values beyond float32, and int64 if all are whole, so that 1 and 1.0 read alike."""
    if numbers.dtype.kind != "f":
        return numbers
    sizes = np.abs(numbers)
    if (sizes < _EXACT).all() and (numbers == np.rint(numbers)).all():
        return numbers.astype(np.int64)
    return np.where(sizes <= _LARGEST, numbers, np.nan)


def _is_prose(levels: Cells, filled: int) -> bool:
    if not len(levels):
        return False
    words = pc.mean(pc.count_substring_regex(levels[:2000], r"\S+")).as_py()
    if len(levels) > filled / 2:
        return bool(words >= (2 if len(levels) > 20 else 5))
    return bool(words >= 5 and len(levels) > 1000)


def _lost(name: str, cells: Cells, missing: Array, what: str) -> str | None:
    """A note on the cells that were neither empty nor a word for missing, and yet have no value."""
    lost = as_text(cells.filter(missing).drop_null())
    lost = lost.filter(~says_missing(lost))
    if not len(lost):
        return None
    example = lost[0].as_py()
    return f"Column {name!r}: {len(lost):,} of its cells, such as {example!r}, are not {what} and count as missing."


def unseen_levels(train: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """A note for each column of few levels that the other rows mostly spell otherwise, as in another letter case."""
    notes = []
    for name in train.select_dtypes("category"):
        known, given = train[name].dropna().unique(), other[name].dropna()
        if len(known) <= len(train) / 20 and len(given) and (unseen := given[~given.isin(known)]).size > len(given) / 2:
            notes.append(
                f"Most values of {name!r} in the rows to predict, such as {unseen.iloc[0]!r}, never occur in training."
            )
    return notes
