"""The targets of each row's nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.truth import Truth
from oofstack.features.block import NUMBERS, built_in
from oofstack.features.builtin.columns import Standardiser, framed, per_output
from oofstack.features.dependence import bin_codes, explained_share

JUDGED_ROWS = 10_000
PAIR_COLUMNS = 16
PAIR_LEVELS = 100
PAIR_ROWS = 2_000
PAIR_GAIN = 0.1
"""The share of the target's variance that a pair must explain beyond what its columns do apart."""


@built_in("neighbours", columns=NUMBERS, supervised=True)
@dataclass
class Neighbours:
    """The mean target of the nearest training rows, and how far away they are.

    Distance is over the `dimensions` columns that say most about the target, each stretched by how much it says. Up to
    `pairs` pairs that say far more together than apart, as latitude and longitude do, get neighbours of their own.
    With `slack`, the search may settle for a neighbour that is further than the true one by that share.
    """

    neighbours: int | Sequence[int] = (8, 32)
    dimensions: int = 8
    pairs: int = 4
    slack: float = 1.0
    max_rows: int = 100_000
    seed: int = 0

    takes_truth = True

    def fit(self, rows: pd.DataFrame, truth: Truth) -> Self:
        self.outputs, self.spaces = truth.outputs, {}
        if not rows.shape[1]:
            return self
        taken = sample_rows(len(rows), self.max_rows, self.seed)
        rows, targets = rows.iloc[taken], truth[taken].dense
        judged = sample_rows(len(rows), JUDGED_ROWS, self.seed)
        codes = {name: bin_codes(column) for name, column in rows.iloc[judged].items()}
        shares = pd.Series({name: explained_share(own, targets[judged]) for name, own in codes.items()})
        shares = shares.sort_values(ascending=False, kind="stable")
        if self.dimensions:
            best = shares.iloc[: self.dimensions]
            stretch = np.maximum(best.to_numpy(), 1e-6) ** 0.25
            self.spaces[""] = _Points(rows[best.index], stretch / stretch.max(), targets)
        fine = [name for name in shares.index[:PAIR_COLUMNS] if rows[name].iloc[judged].nunique() > PAIR_LEVELS]
        gains = {
            (first, second): explained_share(codes[first] * (codes[second].max() + 1) + codes[second], targets[judged])
            - (shares[first] + shares[second])
            for first, second in combinations(sorted(fine), 2)
        }
        for pair in sorted(gains, key=gains.__getitem__, reverse=True)[: self.pairs]:
            if gains[pair] > PAIR_GAIN and len(rows) >= PAIR_ROWS:
                self.spaces[f" in {' & '.join(pair)}"] = _Points(rows[list(pair)], np.ones(2), targets)
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        sizes = self.neighbours if isinstance(self.neighbours, Sequence) else [self.neighbours]
        made: dict[str, Array] = {}
        for where, space in self.spaces.items():
            distances, nearest = space.search(rows, max(sizes), self.slack)
            for size in sizes:
                titles = per_output(f"target of {size} neighbours{where}", self.outputs)
                made.update(zip(titles, space.mean_target(nearest[:, :size]).T, strict=True))
                made[f"distance to {size} neighbours{where}"] = distances[:, :size].mean(axis=1)
        return framed(made, rows)


class _Points:
    """Training rows as points. Equal rows are one point, since a tree cannot split them and would search them all."""

    def __init__(self, rows: pd.DataFrame, stretch: Array, targets: Array) -> None:
        self.standardise, self.stretch = Standardiser(rows), stretch
        points = self.standardise(rows) * stretch
        codes, _ = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(points), index=False))
        self.points = points[np.unique(codes, return_index=True)[1]]
        self.sums = np.column_stack([np.bincount(codes, column) for column in targets.T])
        self.counts = np.bincount(codes)

    def search(self, rows: pd.DataFrame, count: int, slack: float) -> tuple[Array, Array]:
        """Distances and positions, both (row, neighbour), the nearest first."""
        from scipy.spatial import KDTree

        tree = KDTree(self.points, leafsize=32, balanced_tree=False)
        ranks = range(1, min(count, len(self.points)) + 1)
        distances, nearest = tree.query(self.standardise(rows) * self.stretch, ranks, eps=slack)
        return distances, nearest

    def mean_target(self, nearest: Array) -> Array:
        """(row, output)."""
        sums = sum(self.sums[column] for column in nearest.T)
        return np.asarray(sums / self.counts[nearest].sum(axis=1, keepdims=True))
