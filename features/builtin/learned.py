"""Spaces learnt from standardised numbers: PCA, LDA, k-means, a kernel's features and an autoencoder."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.truth import Truth
from oofstack.features.block import NUMBERS, built_in
from oofstack.features.builtin.columns import Standardiser, numbered, project

MAX_ROWS = 50_000
"""More rows than this hardly move a fit of so few parameters."""
BAND_ROWS = 4096
"""As many as stay in the processor's cache while they are worked on."""


class _Space:
    """Standardises the columns, fits on a sample of the rows, and numbers its outputs."""

    title: str
    seed: int = 0

    def fit(self, rows: pd.DataFrame, truth: Truth | None = None) -> Self:
        taken = sample_rows(len(rows), MAX_ROWS, self.seed)
        self.standardise = Standardiser(rows.iloc[taken])
        if rows.shape[1]:
            self.learn(self.standardise(rows.iloc[taken]), None if truth is None else truth[taken])
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not rows.shape[1]:
            return rows
        values = self.standardise(rows)
        made = np.empty((len(rows), self.apply(values[:1]).shape[1]), order="F")  # as it is stored: column by column
        for start in range(0, len(rows), BAND_ROWS):
            made[start : start + BAND_ROWS] = self.apply(values[start : start + BAND_ROWS])
        return numbered(made, self.title, rows.index)

    def learn(self, values: Array, truth: Truth | None) -> None:
        raise NotImplementedError

    def apply(self, values: Array) -> Array:
        raise NotImplementedError


def _squared_distances(values: Array, points: Array) -> Array:
    """(row, point)."""
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(values, points, "sqeuclidean"))


@built_in("pca", columns=NUMBERS)
@dataclass
class Components(_Space):
    """The directions in which the rows vary most."""

    components: int = 8
    seed: int = 0

    title = "principal component"

    def learn(self, values: Array, truth: Truth | None) -> None:
        from sklearn.decomposition import PCA

        with np.errstate(invalid="ignore"):  # it works out shares of the variance, of which there may be none
            fitted = PCA(min(self.components, *values.shape), random_state=self.seed).fit(values)
        self.centre, self.directions = fitted.mean_, fitted.components_.T

    def apply(self, values: Array) -> Array:
        return project(values - self.centre, self.directions)


@built_in("lda", columns=NUMBERS, supervised=True)
@dataclass
class Discriminants(_Space):
    """Linear discriminant analysis: for each class or target, the score along the direction that best predicts it.

    These span what the usual axes do. The axes' order and signs would differ between the fits of cross-fitting.
    """

    shrinkage: float = 0.01
    most: int = 20

    title = "discriminant"
    takes_truth = True

    def learn(self, values: Array, truth: Truth | None) -> None:
        assert truth is not None
        targets = truth.dense[:, : self.most]
        self.centre = values.mean(axis=0)
        centred = values - self.centre
        spread = centred.T @ centred / len(values) + self.shrinkage * np.eye(values.shape[1])
        self.directions = np.linalg.lstsq(spread, centred.T @ targets / len(values), rcond=None)[0]

    def apply(self, values: Array) -> Array:
        return project(values - self.centre, self.directions)


@built_in("kmeans", columns=NUMBERS)
@dataclass
class Clusters(_Space):
    """The distance to the centre of each cluster."""

    clusters: int = 8
    seed: int = 0

    title = "distance to cluster"

    def learn(self, values: Array, truth: Truth | None) -> None:
        from sklearn.cluster import KMeans

        clusters = min(self.clusters, len(np.unique(values, axis=0)))
        self.centres = KMeans(clusters, n_init=1, max_iter=50, random_state=self.seed).fit(values).cluster_centers_

    def apply(self, values: Array) -> Array:
        return np.sqrt(_squared_distances(values, self.centres))


@built_in("kernel", columns=NUMBERS)
@dataclass
class Kernel(_Space):
    """Nystroem's features for the Gaussian kernel, with which a linear model acts as a kernel machine."""

    components: int = 64
    gamma: float | None = None
    seed: int = 0

    title = "kernel feature"

    def learn(self, values: Array, truth: Truth | None) -> None:
        from sklearn.kernel_approximation import Nystroem

        self.width = self.gamma or 1 / values.shape[1]
        fitted = Nystroem(gamma=self.width, n_components=min(self.components, len(values)), random_state=self.seed)
        self.landmarks, self.whitening = fitted.fit(values).components_, fitted.normalization_.T

    def apply(self, values: Array) -> Array:
        return project(np.exp(-self.width * _squared_distances(values, self.landmarks)), self.whitening)


@built_in("autoencoder", columns=NUMBERS)
@dataclass
class Autoencoder(_Space):
    """The code in the middle of a small network that learns to restore rows from noisy copies."""

    components: int = 8
    hidden: int = 64
    steps: int = 500
    noise: float = 0.2
    seed: int = 0

    title = "autoencoder code"
    libraries = ("torch",)

    def learn(self, values: Array, truth: Truth | None) -> None:
        import torch

        generator = torch.Generator().manual_seed(self.seed)
        sizes = [values.shape[1], self.hidden, self.components, self.hidden, values.shape[1]]
        weights = [
            torch.randn(inputs, outputs, generator=generator) / inputs**0.5 for inputs, outputs in pairwise(sizes)
        ]
        biases = [torch.zeros(size) for size in sizes[1:]]
        optimiser = torch.optim.Adam([tensor.requires_grad_() for tensor in (*weights, *biases)], lr=0.005)
        table = torch.tensor(values, dtype=torch.float32)
        for _ in range(self.steps):
            clean = table[torch.randint(len(table), (256,), generator=generator)]
            noisy = clean + self.noise * torch.randn(clean.shape, generator=generator)
            code = (noisy @ weights[0] + biases[0]).relu() @ weights[1] + biases[1]
            restored = (code @ weights[2] + biases[2]).relu() @ weights[3] + biases[3]
            optimiser.zero_grad()
            (restored - clean).square().mean().backward()
            optimiser.step()
        # Kept as arrays, so that applying it needs no torch.
        self.weights, self.biases = ([tensor.detach().numpy() for tensor in part[:2]] for part in (weights, biases))

    def apply(self, values: Array) -> Array:
        hidden = np.maximum(project(values, self.weights[0]) + self.biases[0], 0)
        return np.asarray(project(hidden, self.weights[1]) + self.biases[1])
