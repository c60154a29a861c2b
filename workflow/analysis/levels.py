"""How many training rows stand behind each of a row's levels."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from oofstack.analysis.cells import plain_cell
from oofstack.features.frames import kind_of

RARE = 20


def level_support(train: pd.DataFrame, row: pd.DataFrame, kinds: Mapping[str, str]) -> list[dict[str, Any]]:
    """For the categorical columns of one `row`, the least supported first. A gap counts as a level."""
    found = []
    for name, column in train.items():
        if kind_of(column, kinds.get(name)) == "category":
            level = plain_cell(row[name].iloc[0])
            count = int((column.isna() if level is None else column.isin([level])).sum())
            found.append({"column": name, "level": level, "training_rows": count, "rare": count < RARE})
    return sorted(found, key=lambda level: level["training_rows"])
