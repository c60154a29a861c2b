"""The quick model that search and selection are handed, since this layer knows no models."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from oofstack.competition.arrays import Array, Split
from oofstack.competition.truth import Truth


@dataclass(frozen=True)
class Probed:
    loss: float
    """On the split's validation side. Lower is better."""
    importances: Array
    """(column,): each column's share of the gain."""
    residuals: Array
    """(validated row, output): the truth less the prediction."""


class Probe(Protocol):
    def __call__(
        self, frame: pd.DataFrame, truth: Truth, split: Split, seed: int, *, rounds: int = 60, column_share: float = 0.7
    ) -> Probed:
        """Fit on one side of the split, and score on the other. Text columns count as categories."""
