"""The data from which a synthetic competition was made, lined up with its training rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, Sheet, stacked
from oofstack.competition.choices import Choices
from oofstack.competition.columns import Column, type_column
from oofstack.competition.errors import UserError, listing
from oofstack.competition.labels import read_labels
from oofstack.competition.truth import Truth

FLAG = "is_original"


def align_original(
    choices: Choices, original: Sheet, train: Sheet, columns: Mapping[str, Column], truth: Truth
) -> tuple[Sheet, Array]:
    """Its usable rows under the names of `columns`, empty where it lacks one, and their labels (row, target).

    A copy of a training row is left out, since it would hand a model the label on which that row is validated. Copies
    are known by their columns alone: were only those of the same label left out, the rest would give the label away.
    """
    settings = choices.settings
    original = original.spelt_as(train.columns).without([settings.id or ""])
    shared = [name for name in columns if name in original.columns]
    if not shared or FLAG in columns:
        fault = f"the competition has a column {FLAG!r} already" if shared else "it has none of the training columns"
        raise UserError(f"{original.name} cannot be used as `original`: {fault}. Rename the columns.")
    if settings.query:
        original.require(settings.query)
    labels = read_labels(original, truth)
    labelled = np.isfinite(labels).all(axis=1)
    if not labelled.any():
        wanted = listing(truth.classes) or "numbers"
        raise UserError(f"No label in {original.name} is like those of {train.name} ({wanted}). Spell them alike.")
    both = {
        name: type_column(
            name, stacked([train[name], original[name]]), columns[name].kind, _day_first(choices, columns[name])
        )
        for name in shared
    }
    content = pd.DataFrame({position: column.values for position, column in enumerate(both.values())})
    hashes = pd.util.hash_pandas_object(content, index=False).to_numpy()
    copied = np.isin(hashes[len(train) :], hashes[: len(train)])
    kept = np.flatnonzero(labelled & ~copied)
    lacking = [name for name in columns if name not in original.columns and name != settings.id]
    choices.notes.append(
        f"{original.name}: {len(kept):,} rows are used; {np.count_nonzero(~labelled):,} have no known label, and "
        f"{np.count_nonzero(copied):,} are the same as a training row in all shared columns."
        + (f" It lacks {listing(lacking)}." if lacking else "")
    )
    sheet = original.take(kept)
    filled = {name: _stand_in(name == settings.id, columns[name], train[name], len(kept)) for name in columns}
    return replace(sheet, columns=filled | sheet.columns), labels[kept]


def _day_first(choices: Choices, column: Column) -> bool | None:
    return choices.settings.day_first if column.day_first is None else column.day_first


def _stand_in(is_id: bool, column: Column, like: Cells, rows: int) -> Cells:
    """Empty cells, but whole-numbered ids count down from below the lowest, so that they stay exact integers."""
    if is_id and column.kind == "number" and column.values.dtype.kind == "i":
        return pa.array(min(column.values.min(), 0) - 1 - np.arange(rows)).cast(
            TEXT if like.type == TEXT else pa.int64()
        )
    return pa.nulls(rows, like.type)
