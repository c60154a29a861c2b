"""What a member hands to the ensembles, whether it was trained here or imported."""

from dataclasses import dataclass, replace

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.losses import Loss, from_space, to_space


@dataclass(frozen=True, eq=False)
class Predictions:
    """Outputs in natural units: probabilities, or numbers on the target's own scale."""

    oof: Array | None
    """(repeat, row, output), NaN for rows that no fold validates. None for a member with test values only."""
    test: Array | None
    """(fold, test row, output). None while the test rows have not been predicted."""
    outputs: tuple[str, ...]
    """The order of the classes or targets."""
    rows_key: str
    """Identifies the training rows and their labels."""
    plan_key: str | None
    """Identifies the folds. None where they are unknown."""

    def resized(self, rows: int) -> "Predictions":
        """For a plan with more or fewer extra rows, which come last and are never validated."""
        if self.oof is None or self.oof.shape[1] == rows:
            return self
        missing = max(rows - self.oof.shape[1], 0)
        return replace(self, oof=np.pad(self.oof[:, :rows], ((0, 0), (0, missing), (0, 0)), constant_values=np.nan))


def average_folds(loss: Loss, per_fold: Array) -> Array:
    """(fold, row, output) to (row, output), in the space that suits the loss."""
    return from_space(loss, to_space(loss, np.asarray(per_fold, dtype=np.float64)).mean(axis=0))
