"""The frame that a block is given, and the frame that is made of what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from oofstack.competition.errors import UserError, unknown
from oofstack.features.block import EVERY, Block, Kinds
from oofstack.features.keys import as_category


def kind_of(column: pd.Series, declared: str | None) -> str:
    """By its type, since `@prepare` may have changed that since the column's kind was declared."""
    if declared == "id":
        return "id"
    if types.is_datetime64_any_dtype(column):
        return "date"
    if types.is_numeric_dtype(column):
        return "number"
    return "text" if declared == "text" else "category"


def join(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Blocks' frames side by side. Where two have a column of one name, the later one's is told apart by its block."""
    columns: dict[str, pd.Series] = {}
    for block, frame in frames.items():
        for name, column in frame.items():
            columns[f"{name} ({block})" if name in columns else name] = column
    return pd.DataFrame(columns, index=next(iter(frames.values())).index if frames else None, copy=False)


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Frames one below the other. A categorical column stays one, though its levels differ between them."""
    stacked = pd.concat(frames, ignore_index=True)
    loosened = [name for name in frames[0].select_dtypes("category") if stacked[name].dtype != "category"]
    return stacked.astype(dict.fromkeys(loosened, "category")) if loosened else stacked


def given(
    block: Block, rows: pd.DataFrame, upstream: Mapping[str, pd.DataFrame], kinds: Mapping[str, str]
) -> pd.DataFrame:
    """The rows that a block sees. A column of a block that it needs replaces a raw one of the same name."""
    if block.needs:
        added = join({name: upstream[name] for name in block.needs})
        rows = pd.concat([rows.drop(columns=rows.columns.intersection(added.columns)), added], axis=1)
    columns = block.columns
    if columns is None and type(block.maker).__module__.startswith("sklearn."):
        columns = EVERY  # a stock transformer would take the id for a feature
    if isinstance(columns, Kinds):
        rows = rows[[name for name, column in rows.items() if kind_of(column, kinds.get(name)) in columns.names]]
    elif columns is not None:
        for name in columns:
            if name not in rows:
                raise unknown(f"column for the block {block.name!r} called", name, rows.columns)
        rows = rows[list(columns)]
    return rows if block.built_in else plain(rows)


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With the types that `pd.read_csv` would give, which users' code expects: strings, int64 and float64."""
    wider = {}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            wider[name] = dtype.categories.dtype
        elif dtype.kind in "iuf" and dtype.itemsize < 8:
            wider[name] = np.float64 if dtype.kind == "f" else np.int64
    return frame.astype(wider) if wider else frame


def as_frame(block: Block, result: Any, rows: pd.DataFrame, names: Sequence[str] | None = None) -> pd.DataFrame:
    """What a block returned for `rows`, as storable columns in the rows' order."""
    if hasattr(result, "toarray"):
        result = result.toarray()
    if isinstance(result, pd.Series):
        result = {block.name if result.name is None else result.name: result}
    elif isinstance(result, np.ndarray | list):
        values = np.asarray(result).reshape(len(result), -1)
        if names is None or len(names) != values.shape[1]:
            names = [block.name] if values.shape[1] == 1 else [f"{block.name} {n}" for n in range(values.shape[1])]
        result = dict(zip(names, values.T, strict=True))
    if not isinstance(result, pd.DataFrame | Mapping):
        raise UserError(f"{where(block)} returned {type(result).__name__}. Return a dict of columns, or a DataFrame.")
    columns = {}
    for name, values in result.items():
        title = " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        if title in columns:
            raise UserError(f"{where(block)} returned two columns called {title!r}. Rename one.")
        columns[title] = _storable(_aligned(block, title, values, rows.index))
    return pd.DataFrame(columns, index=rows.index, copy=False)


def where(block: Block) -> str:
    """The block, and the line at which the user defined it."""
    code = getattr(getattr(block.maker, "transform", block.maker), "__code__", None)
    place = "" if code is None or block.built_in else f" ({code.co_filename}, line {code.co_firstlineno})"
    return f"The block {block.name!r}{place}"


def _aligned(block: Block, name: str, values: Any, index: pd.Index) -> pd.Series:
    if types.is_scalar(values):
        return pd.Series(values, index=index)
    if len(values) != len(index) or getattr(values, "ndim", 1) != 1:
        raise UserError(
            f"{where(block)} returned {name!r} with shape {np.shape(values)} for {len(index)} rows. Return one value "
            'for each row: use transform rather than agg, and merge with how="left" on a key that is unique.'
        )
    if not isinstance(values, pd.Series):
        return pd.Series(values, index=index)
    if values.index.equals(index):
        return values
    if values.index.is_unique and values.index.isin(index).all():
        return values.reindex(index)
    raise UserError(f"{where(block)} returned {name!r} for other rows than it was given. Keep the rows' index.")


def _storable(column: pd.Series) -> pd.Series:
    """A number, a bool, a timestamp, or a categorical of strings."""
    if column.dtype == object and types.infer_dtype(column) in (
        "boolean",
        "integer",
        "floating",
        "mixed-integer-float",
        "empty",
    ):
        return column.astype("Float64").astype(np.float64) if column.notna().any() else pd.Series(np.nan, column.index)
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if types.is_datetime64_any_dtype(column):
        return column if column.dt.tz is None else column.dt.tz_convert(None)
    if types.is_numeric_dtype(column):
        plain_numpy = isinstance(column.dtype, np.dtype) and column.dtype != np.float16
        return column if plain_numpy else pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index)
    column = column.astype("category")
    if types.infer_dtype(column.cat.categories) == "string":
        return column
    return pd.Series(as_category(column), column.index)
