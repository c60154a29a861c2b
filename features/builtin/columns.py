"""Reading a block's columns and parameters, and the arithmetic that keeps a row's values its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, unknown
from oofstack.features.keys import as_category

Names: TypeAlias = str | Sequence[str]
"""One name, or several."""

DAY = 86_400.0


def chosen(what: str, names: Names, known: Collection[str]) -> list[str]:
    """A parameter's names as a list, each of them checked."""
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if name not in known:
            raise unknown(what, name, known)
    return listed


def is_number(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column.dtype))


def is_date(column: pd.Series) -> bool:
    return bool(pd.api.types.is_datetime64_any_dtype(column.dtype))


def value_columns(rows: pd.DataFrame, values: Names | None, others: Iterable[str | None], most: int) -> list[str]:
    """The columns that were asked for, or else the first numeric ones that have no other part to play."""
    if values is not None:
        return chosen("column", values, rows.columns)
    taken = set(others)
    return [name for name, column in rows.items() if is_number(column) and name not in taken][:most]


def as_number(column: pd.Series) -> Array:
    """(row,) float64, with NaN for gaps and infinities. Dates become seconds since 1970."""
    if is_date(column):
        return np.asarray((column.to_numpy(dtype="datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
    if not is_number(column):
        raise UserError(f"The column {column.name!r} does not hold numbers. Name numeric columns in `columns`.")
    return finite(column.to_numpy(dtype=np.float64, na_value=np.nan))


def as_numbers(rows: pd.DataFrame) -> Array:
    """(row, column) float64."""
    values = np.empty(rows.shape)
    for position, (_, column) in enumerate(rows.items()):
        values[:, position] = as_number(column)
    return values


def as_text(column: pd.Series) -> pd.Series:
    """As `as_category`, in Python's strings."""
    levels = as_category(column)
    return pd.Series(np.array([*levels.categories, None], dtype=object)[levels.codes], column.index, dtype=object)


def finite(values: Array) -> Array:
    """With gaps for infinities. Without any, it is the same array."""
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def framed(columns: Mapping[str, Any], rows: pd.DataFrame) -> pd.DataFrame:
    """A block's result, with no copy of its columns."""
    return pd.DataFrame(columns, index=rows.index, copy=False)


def numbered(values: Array, stem: str, index: pd.Index) -> pd.DataFrame:
    """Columns called `stem 1`, `stem 2` and so on."""
    return pd.DataFrame(values, index, [f"{stem} {number + 1}" for number in range(values.shape[1])], copy=False)


def per_output(title: str, outputs: Sequence[str]) -> list[str]:
    """A column's name for each class or target, where there are several."""
    return [f"{title} ({output})" for output in outputs] if len(outputs) > 1 else [title]


def project(values: Array, matrix: Array) -> Array:
    """`values @ matrix`, one row at a time. In one product, a row's rounding would depend on the rows beside it."""
    return np.asarray(np.ascontiguousarray(values)[:, None] @ np.ascontiguousarray(matrix, values.dtype))[:, 0]


class Standardiser:
    """Brings columns to mean 0 and deviation 1, fills gaps with 0, and holds outliers to `limit` deviations."""

    def __init__(self, rows: pd.DataFrame, limit: float = 5.0) -> None:
        values = pd.DataFrame(as_numbers(rows))
        self.names, self.limit = list(rows), limit
        self.centres = values.mean().to_numpy(dtype=np.float64)
        self.scales = values.std(ddof=0).where(values.max() > values.min()).to_numpy(dtype=np.float64)

    def __call__(self, rows: pd.DataFrame) -> Array:
        scaled = as_numbers(rows[self.names])
        scaled -= self.centres
        scaled /= self.scales
        scaled[np.isnan(scaled)] = 0
        return scaled.clip(-self.limit, self.limit, out=scaled)
