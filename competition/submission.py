"""Answers as the table that a competition takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, spelt_by_pandas
from oofstack.competition.errors import UserError
from oofstack.competition.layout import Layout
from oofstack.competition.metrics import Metric
from oofstack.competition.truth import Truth


def answer_columns(layout: Layout, truth: Truth, metric: Metric, answers: Array, rows: int) -> list[Any]:
    """Check `answers` (row, column), and spell them as a column per target or per class."""
    answers = np.asarray(answers)
    widths = {"label": len(truth.targets), "top": min(metric.k or 0, len(truth.classes))}
    shape = (rows, widths.get(metric.takes, len(truth.outputs)))
    if answers.shape != shape:
        raise UserError(f"The predictions have shape {answers.shape}, and {shape} is needed. Nothing was written.")
    if not np.isfinite(answers).all():
        count = np.count_nonzero(~np.isfinite(answers).all(axis=1))
        raise UserError(f"The predictions for {count:,} rows are not finite. Check the members and any postprocessing.")
    if metric.takes not in widths:
        values = answers.astype(np.float64)
        both_classes = layout.per == "class" and truth.task == "binary"
        return list((np.hstack([1 - values, values]) if both_classes else values).T)
    if not np.isin(answers, np.arange(len(truth.classes))).all():
        raise UserError(
            f"Predicted labels should be positions from 0 to {len(truth.classes) - 1}. Nothing was written."
        )
    positions, classes = answers.astype(np.intp).T, pa.array(truth.classes, TEXT)
    if layout.per == "class":
        return [(positions[0] == position).astype(np.int64) for position in range(len(classes))]
    if metric.takes == "top":
        joined = pc.binary_join_element_wise(*map(classes.take, positions), pa.scalar(" ", TEXT))
        return [joined.to_pandas().array]
    return [as_values(classes).take(column) for column in positions]


def as_values(cells: Cells) -> Any:
    """Integers or booleans where they are written back exactly as the cells spell them, and otherwise text."""
    if len(cells) and not cells.null_count:
        if pc.all(pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,17})$")).as_py():
            return cells.cast(pa.int64()).to_numpy()
        if pc.all(pc.is_in(cells, pa.array(["True", "False"], TEXT))).as_py():
            return pc.equal(cells, "True").to_numpy(zero_copy_only=False)
    return cells.to_pandas().array


def arrange(layout: Layout, keys: Mapping[str, Cells], columns: list[Any], order: Array | None = None) -> pd.DataFrame:
    """The submission. `keys` are already in its order; `order` picks the row of `columns` for each."""
    if layout.per == "period":
        columns = [columns[0][position :: len(layout.outputs)] for position in range(len(layout.outputs))]
    table = {name: as_values(cells) for name, cells in keys.items()}
    for name, column in zip(layout.outputs, columns, strict=True):
        table[name] = column if order is None else column[order]
    return pd.DataFrame({name: table[name] for name in [*layout.header, *keys] if name in table})


def submission_bytes(frame: pd.DataFrame) -> bytes:
    """CSV with the shortest digits that read back exactly, and quotes only where a cell needs them."""
    header = ",".join(_quoted(pa.array(map(str, frame.columns), TEXT)).to_pylist())
    columns = [_spelt(column) for _, column in frame.items()]
    lines = pc.binary_join_element_wise(*columns, pa.scalar(",", TEXT), null_handling="replace")
    lines = pa.concat_arrays([pa.array([header], TEXT), lines, pa.array([""], TEXT)])
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", TEXT))
    return bytes(text[0].as_buffer())


def _spelt(column: pd.Series) -> Cells:
    if column.dtype.kind in "iuf":
        return pa.array(column.to_numpy()).cast(TEXT)
    return _quoted(spelt_by_pandas(column))


def _quoted(cells: Cells) -> Cells:
    escaped = pc.replace_substring(cells, '"', '""')
    return pc.replace_substring_regex(escaped, r'(?s)^(.*[,"\r\n].*)$', r'"\1"')
