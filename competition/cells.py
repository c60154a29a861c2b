"""A table before its columns are typed: text cells from CSV, or the types that Parquet and DataFrames bring."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition import limits
from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, unknown

Cells: TypeAlias = Any
"""A pyarrow array of text, numbers or timestamps. Text is trimmed, and an empty cell is null."""
TEXT = pa.large_string()


def loosely(name: str) -> str:
    """A name without regard to letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name.casefold())


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    columns: dict[str, Cells]
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    """The decimal mark that its file used, if that could be told."""
    categorical: frozenset[str] = frozenset()
    """The columns that came as pandas categoricals, and so stay categories even if they hold numbers."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Cells:
        return self.columns[self.require(name)]

    @cached_property
    def _loose_names(self) -> dict[str, str]:
        counts = Counter(map(loosely, self.columns))
        return {loosely(name): name for name in self.columns if counts[loosely(name)] == 1}

    def find(self, name: str) -> str | None:
        """This sheet's spelling of a column's name."""
        return name if name in self.columns else self._loose_names.get(loosely(name))

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise unknown(f"column in {self.name} named", name, self.columns)
        return found

    def spelt_as(self, names: Iterable[str]) -> "Sheet":
        """With its columns renamed to `names` where only the spelling differs."""
        wanted = dict.fromkeys(names)
        spelling = {own: name for name in wanted if (own := self.find(name)) and own not in wanted}
        return replace(self, columns={spelling.get(name, name): cells for name, cells in self.columns.items()})

    def without(self, names: Iterable[str]) -> "Sheet":
        gone = set(names)
        return replace(self, columns={name: cells for name, cells in self.columns.items() if name not in gone})

    def take(self, rows: Array | Cells) -> "Sheet":
        return replace(self, columns={name: cells.take(rows) for name, cells in self.columns.items()})


def make_sheet(name: str, header: Sequence[object], columns: Iterable[Cells]) -> Sheet:
    """Tidy names and cells, a column at a time. One with neither a name nor a value is left out."""
    limits.check_columns(name, len(header))
    tidy: dict[str, Cells] = {}
    for position, (heading, column) in enumerate(zip(header, columns, strict=True)):
        title, cells = str(heading).strip(), _tidy(name, str(heading), column)
        if title in tidy:
            raise UserError(f"{name} has two columns named {title!r}. Rename one, or check `header_row`.")
        if title or cells.null_count < len(cells):
            tidy[title or f"Unnamed: {position}"] = cells
    return Sheet(name, tidy)


def from_frame(name: str, frame: pd.DataFrame) -> Sheet:
    """A named index counts as a column."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"{name} should be a pandas DataFrame, not {type(frame).__name__}.")
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    sheet = make_sheet(name, list(frame.columns), (_from_series(column) for _, column in frame.items()))
    categorical = (title for title, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype))
    return replace(sheet, categorical=frozenset(str(title).strip() for title in categorical))


def _from_series(column: pd.Series) -> Cells:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        return spelt_by_pandas(column)


def spelt_by_pandas(column: pd.Series) -> Cells:
    return pa.array(column.astype(str).to_numpy(dtype=object), TEXT, mask=column.isna().to_numpy())


def _tidy(name: str, title: str, cells: Cells) -> Cells:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_boolean(cells.type):
        cells = pc.if_else(cells, "True", "False")
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.float64())
    elif pa.types.is_duration(cells.type):
        cells = pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    elif pa.types.is_signed_integer(cells.type):
        cells = cells.cast(pa.int64())
    elif not pa.types.is_timestamp(cells.type):
        try:
            cells = pc.utf8_trim_whitespace(cells.cast(TEXT))
        except pa.ArrowException:
            raise UserError(f"Column {title!r} of {name} holds {cells.type}, not plain values. Remove it.") from None
        sizes = pc.binary_length(cells)
        bounds = pc.min_max(sizes).as_py()
        limits.check_cell(name, title, bounds["max"] or 0)
        if bounds["min"] == 0:
            cells = pc.if_else(pc.equal(sizes, 0), None, cells)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(cells: Cells) -> Cells:
    if pa.types.is_timestamp(cells.type):
        return spelt_by_pandas(cells.to_pandas())
    return cells.cast(TEXT)


def stacked(parts: Sequence[Cells]) -> Cells:
    """One column from the same column of several sheets."""
    alike = len({part.type for part in parts}) == 1
    return pa.concat_arrays([part if alike else as_text(part) for part in parts])


def flags(mask: Cells) -> Array:
    """A pyarrow mask as numpy's, false where it is null."""
    return np.asarray(mask.fill_null(False).to_numpy(zero_copy_only=False))


def encoded(cells: Cells) -> tuple[Array, Cells]:
    """(row,) each cell's position among the distinct values, -1 if empty; and those values, as first met."""
    coded = cells.dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy(), coded.dictionary


def row_numbers(count: int) -> Cells:
    return pa.array(np.arange(count)).cast(TEXT)


def first_repeat(cells: Cells) -> str | None:
    """A value that occurs twice, if any does."""
    counts = cells.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return str(repeated[0].as_py() or "") if len(repeated) else None
