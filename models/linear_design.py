"""The terms of the linear model: a bias, bounded slopes, linear splines, flags for gaps, and one-hot levels."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Matrix, State
from oofstack.models.scaling import fit_scaling, kept_levels, level_slots, quantiles, sorted_numbers

_MOST_LEVELS = 300_000
_RAMP_HEIGHT = 0.7
"""A spline's piece rises by less than a level's flag does, so the same penalty holds it closer to a straight line."""


@dataclass(frozen=True, eq=False)
class Design:
    """Coefficients are (output, term): the dense terms, of which the bias is the first, and then the levels."""

    dense: Array
    """(term, row), float32."""
    flags: Any
    """(row, level), sparse."""

    def margins(self, coefficients: Array) -> Array:
        """(output, row), in the precision of the coefficients."""
        count = len(self.dense)
        margins: Array = coefficients[:, :count] @ self.dense
        margins += (self.flags @ coefficients[:, count:].T).T
        return margins

    def correlate(self, residuals: Array) -> Array:
        """(output, term) sums of each term times these (output, row) values."""
        return np.hstack([(self.dense @ residuals.T).T, (self.flags.T @ residuals.T).T])

    def diagonal(self, curvature: Array) -> Array:
        """(term,) sums of each term's square times these (row,) values."""
        return np.concatenate([np.einsum("tr,tr,r->t", self.dense, self.dense, curvature), self.flags.T @ curvature])


def fit_terms(matrix: Matrix, knots: int) -> State:
    """Every numeric term is a ramp: one column, clipped to an interval, then centred and scaled."""
    samples = sorted_numbers(matrix)
    scaling = fit_scaling(samples)
    ramps = []
    for position, ordered in enumerate(samples):
        low, high = scaling["low"][position], scaling["high"][position]
        if low == high:
            continue
        clipped = ordered.clip(low, high)
        ramps.append((position, low, high, clipped.mean(), clipped.std()))
        edges = _edges(clipped, knots)
        for start, stop in pairwise(edges) if len(edges) > 2 else ():
            ramps.append((position, start, stop, ordered.clip(start, stop).mean(), (stop - start) / _RAMP_HEIGHT))
    source, *shapes = np.array(ramps).reshape(-1, 5).T
    numeric = np.array(matrix.numeric, dtype=np.int64)
    return {
        "numeric": numeric,
        "median": scaling["median"].astype(np.float32),
        "source": source.astype(np.int64),
        "ramps": np.array(shapes).clip(-3e38, 3e38).astype(np.float32),
        "gappy": numeric[np.isnan(matrix.values.min(axis=0))[numeric]],
        "categorical": np.array(matrix.categorical, dtype=np.int64),
        "kept": kept_levels(matrix, _MOST_LEVELS),
    }


def _edges(ordered: Array, knots: int) -> Array:
    """Knots at quantiles of the rows, and as many as ties leave over at quantiles of the distinct values."""
    edges = np.unique(quantiles(ordered, np.linspace(0, 1, knots + 2)))
    spare = knots + 2 - len(edges)
    return np.union1d(edges, quantiles(np.unique(ordered), np.linspace(0, 1, spare + 2))) if spare else edges


def term_columns(terms: State) -> Array:
    """The matrix's column behind each term but the bias."""
    levels = np.repeat(terms["categorical"], terms["kept"] + 1)
    return np.concatenate([terms["numeric"][terms["source"]], terms["gappy"], levels])


def row_width(terms: State) -> int:
    """How many numbers a row of the design holds."""
    return 1 + len(terms["source"]) + len(terms["gappy"]) + 2 * len(terms["categorical"])


def build_design(terms: State, matrix: Matrix) -> Design:
    numbers = matrix.values[:, terms["numeric"]]
    numbers = np.ascontiguousarray(np.where(np.isnan(numbers), terms["median"], numbers).T)
    count = len(terms["source"])
    dense = np.empty((1 + count + len(terms["gappy"]), len(matrix)), dtype=np.float32)
    dense[0] = 1
    for term, source, (low, high, centre, scale) in zip(dense[1:], terms["source"], terms["ramps"].T, strict=False):
        np.clip(numbers[source], low, high, out=term)
        term -= centre
        term /= scale
    dense[1 + count :] = np.isnan(matrix.values[:, terms["gappy"]]).T

    slots = level_slots(matrix, terms["categorical"], terms["kept"])
    row_starts = np.arange(len(matrix) + 1, dtype=np.int32) * slots.shape[1]
    content = (np.ones(slots.size, dtype=np.float32), slots.ravel(), row_starts)
    return Design(dense, sparse.csr_array(content, shape=(len(matrix), int((terms["kept"] + 1).sum()))))
