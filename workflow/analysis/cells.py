"""Cells, labels and outputs as JSON values that read well in a table."""

from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth


def plain_cell(value: Any) -> Any:
    """A table's cell as a JSON value."""
    if pd.isna(value):
        return None
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return value.item() if isinstance(value, np.generic) else value


def spell_truth(truth: Truth, row: int) -> Any:
    """A row's label as the data spells it, or a list of them for several targets."""
    labels = [truth.classes[int(label)] if truth.classes else float(label) for label in truth.labels[row]]
    return labels[0] if len(labels) == 1 else labels


def spell_outputs(truth: Truth, outputs: Array) -> Any:
    """One row's outputs: a number, a list for several targets, or the likeliest class with its probability."""
    if truth.task == "multiclass":
        return {truth.classes[outputs.argmax()]: float(outputs.max())}
    return outputs.item() if len(outputs) == 1 else outputs.tolist()
