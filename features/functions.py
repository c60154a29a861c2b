"""The steps that run a block which is a plain function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.features import checks
from oofstack.features.block import Block
from oofstack.features.frames import as_frame, given, plain, stack

Frames = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Setting:
    """What a block's steps know of the competition."""

    kinds: Mapping[str, str]
    """The columns that are ids or text. Other kinds show in a column's type."""
    supplied: Mapping[str, Any]
    """Parameters that the framework fills in."""
    time: str | None = None
    """The time column, under time folds."""

    def keywords(self, block: Block, tables: Mapping[str, Any]) -> dict[str, Any]:
        tables = {name: table if block.built_in else plain(table) for name, table in tables.items()}
        return {**self.supplied, **block.params, **tables}


@dataclass(frozen=True)
class _Call:
    block: Block
    rows: pd.DataFrame
    upstream: Frames
    tables: Mapping[str, Any]
    setting: Setting

    def __call__(self, positions: Array | None = None, *, watch_input: bool = False) -> pd.DataFrame:
        def taken(frame: pd.DataFrame) -> pd.DataFrame:
            return frame if positions is None else frame.iloc[positions].reset_index(drop=True)

        upstream = {name: taken(frame) for name, frame in self.upstream.items()}
        rows = given(self.block, taken(self.rows), upstream, self.setting.kinds)
        keywords = {name: plain(upstream[name]) for name in self.block.arguments if name in upstream}
        # A block may sort or extend a side table in place. Its own copy keeps that from reaching its next call.
        tables = {name: table if self.block.built_in else table.copy() for name, table in self.tables.items()}
        handed = rows.copy() if watch_input else rows
        result = self.block.maker(handed, **keywords, **self.setting.keywords(self.block, tables))
        if watch_input:
            checks.check_unchanged(self.block, rows, handed)
        return as_frame(self.block, result, rows)


def compute_rows(
    rows: pd.DataFrame,
    upstream: Frames,
    tables: Mapping[str, Any],
    code: Block,
    setting: Setting,
    files: object,
    check: bool,
) -> dict[str, pd.DataFrame]:
    call = _Call(code, rows, upstream, tables, setting)
    if code.built_in or not check:
        return {"values": call()}
    positions = checks.sample_positions(rows)
    part = call(positions, watch_input=True)
    values = call()
    checks.check_row_wise(code, values, positions, part)
    return {"values": values}


def prepare_rows(
    rows: pd.DataFrame, code: Block, setting: Setting, files: object, check: bool
) -> dict[str, pd.DataFrame]:
    """Mending in place is the natural way to write it, so the function gets a copy of its own."""

    def mend(positions: Array | slice) -> pd.DataFrame:
        handed = plain(rows.iloc[positions].reset_index(drop=True)).copy()
        index = pd.DataFrame(index=handed.index)
        result = code.maker(handed)
        return as_frame(code, handed if result is None else result, index)

    mended = mend(slice(None))
    if check:
        positions = checks.sample_positions(rows)
        checks.check_row_wise(code, mended, positions, mend(positions))
    columns = {**dict(rows.items()), **dict(mended.items())}
    texts = {name: plain(mended[[name]])[name] for name in mended if name in setting.kinds}
    return {"values": pd.DataFrame(columns | texts, copy=False)}


def compute_table(
    rows: Frames,
    upstream: Mapping[str, Frames],
    tables: Mapping[str, Any],
    code: Block,
    setting: Setting,
    files: object,
) -> dict[str, pd.DataFrame]:
    """Run over the training, test and any new rows together, and return a frame for each of these.

    A new row that equals a stored one is that row, so it is not counted twice.
    """
    together = stack(list(rows.values()))
    ends = np.cumsum([len(frame) for frame in rows.values()])
    positions = np.arange(len(together))
    kept = None
    if "new" in rows:
        positions, kept = _match_new_rows(together, stored=int(ends[-2]))
    stacked = {name: stack(list(frames.values())) for name, frames in upstream.items()}
    call = _Call(code, together, stacked, tables, setting)
    values = call(kept, watch_input=not code.built_in)
    if setting.time is not None and kept is None:
        checks.check_backward_looking(code, values, together[setting.time], call)
    parts = dict(zip(rows, np.split(positions, ends[:-1]), strict=True))
    return {name: values.iloc[part] for name, part in parts.items() if kept is None or name == "new"}


def _match_new_rows(together: pd.DataFrame, stored: int) -> tuple[Array, Array]:
    """Where each row's values will be found, and the rows to compute: the stored ones, and new ones unlike them."""
    hashes = pd.util.hash_pandas_object(together, index=False).to_numpy()
    latest = pd.Series(np.arange(stored), hashes[:stored])
    twins = latest[~latest.index.duplicated(keep="last")].reindex(hashes[stored:]).to_numpy(copy=True, dtype=float)
    unlike = np.flatnonzero(np.isnan(twins))
    twins[unlike] = stored + np.arange(len(unlike))
    return np.append(np.arange(stored), twins.astype(np.intp)), np.append(np.arange(stored), stored + unlike)


def take_span(values: pd.DataFrame, span: tuple[int, int]) -> dict[str, pd.DataFrame]:
    return {"values": values.iloc[span[0] : span[1]]}
