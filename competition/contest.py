"""A competition as the other layers see it: typed rows, the truth, the folds, the metric and the submission's shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oofstack.competition.arrays import Array
from oofstack.competition.assembly import secondary_metrics
from oofstack.competition.cells import TEXT, as_text, from_frame
from oofstack.competition.columns import conform, type_column
from oofstack.competition.errors import UserError, listing
from oofstack.competition.folds import FoldPlan
from oofstack.competition.layout import Layout, plain_layout
from oofstack.competition.metrics import Metric, find_metric
from oofstack.competition.opening import open_record
from oofstack.competition.original import FLAG
from oofstack.competition.reading import open_source, read_sheet
from oofstack.competition.settings import Settings
from oofstack.competition.sheets import by_period, joined, row_ids
from oofstack.competition.side_tables import SideTables
from oofstack.competition.store import Ref, Store
from oofstack.competition.submission import answer_columns, arrange
from oofstack.competition.truth import Truth


@dataclass(frozen=True, eq=False)
class Contest:
    settings: Settings
    """With every inferred value filled in."""
    inferred: dict[str, str]
    """The reason for each inferred setting."""
    notes: list[str]
    kinds: dict[str, str]
    """For each column of the row frames, in order: number, category, text, date or id."""
    id_column: str | None
    train: Ref
    test: Ref | None
    truth: Truth
    plan: FoldPlan
    metric: Metric
    secondary: tuple[Metric, ...]
    rows_key: str
    """A digest of the training rows' ids and labels, extra rows left out."""
    test_key: str
    """A digest of the files that the test rows come from, whatever settings they are read with."""
    extra_rows: int
    """How many rows of the original data follow the training rows, in `train`, `train_ids` and `truth`."""
    original: Ref | None
    original_truth: Truth | None
    layout: Layout
    files: list[Path]
    store_keys: list[str]
    refs: list[Ref]
    table_names: list[str]
    _store: Store = field(repr=False)
    _parts: Mapping[str, Ref] = field(repr=False)
    _facts: Mapping[str, Any] = field(repr=False)
    _tables: SideTables = field(repr=False)

    @property
    def own_rows(self) -> int:
        """How many training rows are the competition's own."""
        return self.plan.rows - self.extra_rows

    @cached_property
    def train_ids(self) -> Array:
        return self._ids("train_ids")

    @cached_property
    def test_ids(self) -> Array:
        """Empty if there are no test rows."""
        return self._ids("test_ids") if self.test else np.array([], dtype=object)

    def _ids(self, part: str) -> Array:
        return np.asarray(self._store.get(self._parts[part])["id"].to_numpy(dtype=object))

    def table(self, name: str) -> Ref:
        """A side table, read and typed on first use."""
        return self._tables.get(name)

    def read_rows(
        self, source: Path | pd.DataFrame, tell: Callable[[str], None] = lambda note: None
    ) -> tuple[pd.DataFrame, Array]:
        """New rows in the stored types, and their ids. Levels never seen before follow the stored categories."""
        settings, types = self.settings, self._facts["types"]
        dialect = settings.model_copy(update={"decimal": settings.decimal or self._facts["decimal"]})
        known = [*types, *filter(None, [settings.id])]
        sheet = read_sheet(open_source("the DataFrame", source), dialect, known).spelt_as(known)
        if not len(sheet):
            raise UserError(f"There are no rows to predict in {sheet.name}.")
        optional = {settings.period, *(name for name, kind in self.kinds.items() if kind == "id")}
        optional |= set(self._facts["test_lacks"])
        if "join" in self._parts and settings.id and set(types) - optional - set(sheet.columns):
            sheet = joined(
                sheet, from_frame(settings.join or "", self._store.get(self._parts["join"])), settings.id, []
            )
        missing = [name for name in types if name not in sheet.columns and name not in optional]
        if missing:
            raise UserError(f"These columns are missing from {sheet.name}: {listing(map(repr, missing))}. Add them.")
        dtypes = self._store.get(self._parts["first_row"]).dtypes.to_dict()
        columns = {}
        for name, (kind, day_first) in types.items():
            cells = sheet.columns[name] if name in sheet.columns else pa.nulls(len(sheet), TEXT)
            if isinstance(source, pd.DataFrame) and name in self._facts["lost_levels"]:
                cells = as_text(cells).fill_null(self._facts["lost_levels"][name])
            column = type_column(name, cells, kind, settings.day_first if day_first is None else day_first)
            columns[name] = conform(column, dtypes[name])
            if column.note:
                tell(column.note)
        if self.extra_rows:
            columns[FLAG] = np.zeros(len(sheet), dtype=np.int64)
        rows, ids = pd.DataFrame(columns), row_ids(sheet, settings.id)
        if settings.period and settings.period not in sheet.columns:
            rows, ids = by_period(rows, ids, self.layout, settings.period)
        return rows, ids.to_numpy(zero_copy_only=False)

    def submission(self, answers: Array, ids: Array | None = None) -> pd.DataFrame:
        """`answers` (row, column) are for the stored test rows, or for the rows that `read_rows` gave with `ids`."""
        layout = self.layout
        if ids is None:
            if self.test is None:
                raise UserError("There is no test file, so there is nothing to submit. Name one with --test.")
            order = self._store.get(self._parts["order"])
            rows = len(order) * (len(layout.outputs) if layout.per == "period" else 1)
            keys = from_frame("the ids", self._store.get(self._parts["keys"])).columns
            return arrange(layout, keys, answer_columns(layout, self.truth, self.metric, answers, rows), order)
        columns = answer_columns(layout, self.truth, self.metric, answers, len(ids))
        if layout.per == "period":
            suffix = f"@{layout.outputs[0]}"
            if ids[0].endswith(suffix):
                ids = np.array([name.removesuffix(suffix) for name in ids[:: len(layout.outputs)]], dtype=object)
            else:
                layout = plain_layout(layout.id or "id", self.truth, self.metric)
        keys = {layout.id: pa.array(ids).cast(TEXT)} if layout.id else {}
        return arrange(replace(layout, carried=[]), keys, columns)


def open_contest(
    settings: Settings,
    store: Store,
    *,
    workspace: Path,
    frames: Mapping[str, pd.DataFrame] | None = None,
    metrics: Mapping[str, Metric] = {},
) -> Contest:
    """Read the competition, or take it from the store if neither its files nor its settings have changed.

    `frames` holds "train", perhaps "test" and "sample", and side tables by name. `metrics` are the user's own.
    """
    opened = open_record(settings, store, workspace, frames or {}, metrics)
    parts = opened.record.parts
    facts = store.get(parts["facts"])
    settings = settings.model_copy(update=facts["settled"])
    truth = store.get(parts["truth"])
    tables = SideTables(store, settings, opened.tables, {name: kind for name, (kind, _) in facts["types"].items()})
    for name in set(frames or ()) & set(opened.tables):
        tables.get(name)  # a DataFrame cannot be read later, as a file can
    return Contest(
        settings=settings,
        inferred=facts["inferred"],
        notes=facts["notes"],
        kinds=facts["kinds"],
        id_column=settings.id if settings.id in facts["kinds"] else None,
        train=parts["train"],
        test=parts.get("test"),
        truth=truth,
        plan=store.get(parts["plan"]),
        metric=find_metric(settings.metric or "", metrics, ranking=truth.task == "ranking"),
        secondary=secondary_metrics(settings, truth, metrics),
        rows_key=facts["rows_key"],
        test_key=facts["test_key"],
        extra_rows=facts["extra_rows"],
        original=parts.get("original"),
        original_truth=store.get(parts["original_truth"]) if "original_truth" in parts else None,
        layout=Layout(**facts["layout"]),
        files=opened.files,
        store_keys=[*opened.keys, *map(tables.key, opened.tables)],
        refs=list(parts.values()),
        table_names=list(opened.tables),
        _store=store,
        _parts=parts,
        _facts=facts,
        _tables=tables,
    )
