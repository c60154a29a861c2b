"""What the analyses that train nothing work from: the rows, their truth and the ensemble's out-of-fold outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oofstack.analysis.losses import some_rows, weighted_losses
from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.losses import Loss
from oofstack.competition.original import FLAG

MOST_CELLS = 400_000
"""Searches over every column look at about this many cells."""


@dataclass(frozen=True, eq=False)
class Evidence:
    contest: Contest
    train: pd.DataFrame
    """The competition's own training rows, without extra ones."""
    test: pd.DataFrame | None
    outputs: Array
    """(row, output): the first repeat's cross-fitted outputs, NaN where there are none."""
    answers: Array

    @property
    def loss(self) -> Loss:
        return self.contest.metric.loss(self.contest.truth)

    @cached_property
    def scored(self) -> Array:
        """The rows that have outputs."""
        return np.flatnonzero(~np.isnan(self.outputs[:, 0]))

    @cached_property
    def losses(self) -> Array:
        """(scored row,), weighted."""
        return weighted_losses(self.loss, self.contest.truth[self.scored], self.outputs[self.scored])

    @cached_property
    def columns(self) -> list[str]:
        """All but ids and prose."""
        kinds = self.contest.kinds
        return [name for name in self.train if kinds.get(name) not in ("id", "text") and name != FLAG]

    @property
    def affordable(self) -> int:
        """How many rows a search over every column takes."""
        return int(np.clip(MOST_CELLS // max(len(self.columns), 1), 3_000, 20_000))

    @property
    def units(self) -> Array | None:
        """(row,): the group or query within which rows are alike, if there is one."""
        groups = self.contest.plan.scheme.groups
        return self.contest.truth.queries if groups is None else groups

    def independent_share(self, rows: Array) -> float:
        """Rows of one group may all tell the same story, so tests of significance count each group once."""
        return 1.0 if self.units is None else len(np.unique(self.units[rows])) / len(rows)

    def sample(self, most: int, *, scored: bool = True) -> Array:
        return some_rows(self.scored if scored else np.arange(len(self.train)), most, self.contest.truth)
