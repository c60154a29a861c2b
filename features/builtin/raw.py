"""The table's own columns."""

import pandas as pd

from oofstack.features.block import KEYS, built_in


@built_in("raw", columns=KEYS)
def raw(rows: pd.DataFrame) -> pd.DataFrame:
    """Numbers and categories as they are. Dates and text reach models through their own blocks."""
    return rows
