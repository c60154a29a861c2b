"""The targets of each row's nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth
from oofstack.features.block import NUMBERS, built_in
from oofstack.features.builtin.columns import Standardiser, per_output, sample
from oofstack.features.dependence import bin_codes, explained_share


@built_in("neighbours", columns=NUMBERS, supervised=True)
@dataclass
class Neighbours:
    """The mean target of the nearest training rows, and how far away they are.

    Distance is over the `dimensions` columns that say most about the target, each stretched by how much it says. Equal
    rows are one neighbour. With `slack`, the search may settle for one that is that much further, as a share.
    """

    neighbours: int | Sequence[int] = (3, 12)
    dimensions: int = 8
    slack: float = 1.0
    max_rows: int = 100_000
    seed: int = 0

    takes_truth = True

    def fit(self, rows: pd.DataFrame, truth: Truth) -> Self:
        self.outputs = truth.outputs
        if not rows.shape[1]:
            return self
        taken = sample(len(rows), self.max_rows, self.seed)
        rows, targets = rows.iloc[taken], truth[taken].dense
        judged = sample(len(rows), 10_000, self.seed)
        shares = np.array(
            [explained_share(bin_codes(column.iloc[judged]), targets[judged]) for _, column in rows.items()]
        )
        best = np.argsort(-shares, kind="stable")[: self.dimensions]
        stretch = np.maximum(shares[best], 1e-6) ** 0.25
        self.standardise, self.stretch = Standardiser(rows.iloc[:, best]), stretch / stretch.max()
        points = pd.DataFrame(self.standardise(rows) * self.stretch)
        codes, _ = pd.factorize(pd.util.hash_pandas_object(points, index=False))
        self.points = points.to_numpy()[np.unique(codes, return_index=True)[1]]
        self.sums = np.column_stack([np.bincount(codes, column) for column in targets.T])
        self.counts = np.bincount(codes)
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not rows.shape[1]:
            return rows
        sizes = self.neighbours if isinstance(self.neighbours, Sequence) else [self.neighbours]
        distances, nearest = self._search(rows, min(max(sizes), len(self.points)))
        made: dict[str, Array] = {}
        for size in sizes:
            sums = sum(self.sums[column] for column in nearest.T[:size])
            means = sums / self.counts[nearest[:, :size]].sum(axis=1, keepdims=True)
            made.update(zip(per_output(f"target of {size} neighbours", self.outputs), means.T, strict=True))
            made[f"distance to {size} neighbours"] = distances[:, :size].mean(axis=1)
        return pd.DataFrame(made, index=rows.index)

    def _search(self, rows: pd.DataFrame, count: int) -> tuple[Array, Array]:
        """Distances and positions, both (row, neighbour), the nearest first."""
        from scipy.spatial import KDTree

        tree = KDTree(self.points, leafsize=32, balanced_tree=False)
        distances, nearest = tree.query(self.standardise(rows) * self.stretch, range(1, count + 1), eps=self.slack)
        return distances, nearest
