"""The steps that run a block which is a plain function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features import checks
from oofstack.features.block import Block
from oofstack.features.frames import as_frame, given, plain, stack, where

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
        return self._in_order(as_frame(self.block, result, rows), rows)

    def _in_order(self, values: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """A block that sorted the rows and dropped their index can still be followed, if it returned their ids."""
        for name in values.columns.intersection(rows.columns):
            if self.setting.kinds.get(name) == "id" and (given_back := pd.Index(plain(values[[name]])[name])).is_unique:
                order = given_back.get_indexer(rows[name])
                return (
                    values.take(order).set_axis(rows.index) if (order >= 0).all() and rows[name].is_unique else values
                )
        return values


def compute_rows(
    rows: pd.DataFrame, upstream: Frames, tables: Mapping[str, Any], code: Block, setting: Setting, files: object
) -> dict[str, Any]:
    """For a user's block this is the training rows' step. It also gives "anchors", a few rows with their values."""
    call = _Call(code, rows, upstream, tables, setting)
    if code.built_in:
        return {"values": call()}
    positions = checks.sample_positions(rows)
    part = call(positions, watch_input=True)
    values = call()
    checks.check_row_wise(code, values.iloc[positions], part)
    if not tables:  # else each call may be as slow as the whole
        checks.check_single_rows(code, values, positions, call)
    taken = {name: frame.iloc[positions] for name, frame in upstream.items()}
    return {"values": values, "anchors": {"rows": rows.iloc[positions], "upstream": taken, "values": part}}


def compute_anchored(
    rows: pd.DataFrame,
    upstream: Frames,
    tables: Mapping[str, Any],
    anchors: Mapping[str, Any],
    code: Block,
    setting: Setting,
    files: object,
) -> dict[str, pd.DataFrame]:
    """Other rows go through a user's block behind the anchors.

    pandas picks types and columns by the values that it meets, so a lone row could otherwise come out unlike the
    training rows. And if the anchors come out differently in this company, the block is not row-wise after all.
    """
    upstream = {name: stack([anchors["upstream"][name], frame]) for name, frame in upstream.items()}
    values = _Call(code, stack([anchors["rows"], rows]), upstream, tables, setting)()
    expected = anchors["values"]
    checks.check_row_wise(code, expected, values.iloc[: len(expected)].filter(expected.columns))
    return {"values": values.iloc[len(expected) :]}


def prepare_rows(
    rows: pd.DataFrame, code: Block, setting: Setting, files: object, check: bool
) -> dict[str, pd.DataFrame]:
    """Mending in place is the natural way to write it, so the function gets a copy of its own."""

    def mend(positions: Array | slice) -> pd.DataFrame:
        handed = plain(rows.iloc[positions].reset_index(drop=True)).copy()
        index = pd.DataFrame(index=handed.index)
        result = code.maker(handed)
        result = handed if result is None else result
        if isinstance(result, pd.DataFrame) and len(result) < len(index):
            raise UserError(f"{where(code)} left rows out. To fit without some rows, give a member a `rule`.")
        return as_frame(code, result, index)

    mended = mend(slice(None))
    if check:
        positions = checks.sample_positions(rows)
        checks.check_row_wise(code, mended.iloc[positions], mend(positions))
        checks.check_single_rows(code, mended, positions, mend)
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
