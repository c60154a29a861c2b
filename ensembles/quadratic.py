"""Second-order approximations of the smooth loss behind a metric.

One pass over the rows gives a small matrix per fold. Weights, screening and their cross-validation then cost nothing
per row. For squared errors the approximation is exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.losses import to_space
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.space import within_queries

PREVIEW_CASES = 3000
CHUNK_VALUES = 200_000  # what stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The loss, summed over each part's cases, as a function of some coefficients near `origin`."""

    origin: Array
    value: Array
    """(part,)."""
    slope: Array
    """(part, coefficient)."""
    curvature: Array
    """(part, coefficient, coefficient)."""
    noise: float
    """The slope's sampling variance per unit of curvature: the residual variance, for squared errors."""

    def over(self, parts: Array | slice | list[int] = slice(None)) -> tuple[Array, Array]:
        """(A, b) such that the loss of these parts is x'Ax / 2 - b'x and a constant."""
        curvature = self.curvature[parts].sum(axis=0)
        return curvature, curvature @ self.origin - self.slope[parts].sum(axis=0)

    def at(self, point: Array, parts: slice | list[int] = slice(None)) -> float:
        step = point - self.origin
        return float((self.value[parts] + (self.slope[parts] + self.curvature[parts] @ step / 2) @ step).sum())


class Objective:
    """The smooth loss on a sample's cases."""

    def __init__(self, sample: Sample) -> None:
        self.sample, truth = sample, sample.truth
        self.loss = sample.space.loss
        self.queries = truth.queries if self.loss == "ranking" else None
        self.exact = self.loss not in ("log", "absolute", "relative")
        self.preview = slice(0, len(truth), max(len(truth) // PREVIEW_CASES, 1))
        if self.queries is not None:
            self.preview = sample.parts[0]
        kind = sample.margins.dtype
        self.labels = np.ascontiguousarray(to_space(self.loss, truth.dense).T, dtype=kind)
        weights = np.ones((1, len(truth))) if truth.weights is None else truth.weights[None, :]
        if self.queries is not None:
            self.labels = self._relevance(self.queries)
        if self.loss == "relative":
            weights = weights / np.maximum(np.abs(self.labels), np.finfo(np.float64).eps)
        if self.loss != "log":
            misses = np.abs(
                self._visible(sample.margins[:, :, self.preview] - self.labels[:, self.preview], self.preview)
            )
            typical = np.maximum(misses.mean(axis=2).min(axis=0)[:, None], 1e-12 * (np.abs(self.labels).max() or 1))
            self.rounding = 0.1 * typical  # of the absolute loss's corner, so that it has a curvature
            weights = weights / typical if self.exact else weights  # as a mean of RMSEs weighs its targets
        self.weights = (weights / (weights.mean() or 1)).astype(kind)

    @property
    def leader(self) -> int:
        """The member that does best on a few of the cases."""
        return int(self.terms(self.sample.margins[:, :, self.preview], self.preview)[0].argmin())

    def _relevance(self, queries: Array) -> Array:
        """Labels on the scale of the members' scores, so that weights that sum to one can reach them."""
        labels = within_queries(self.labels, queries)
        slope = (self.sample.margins[:, 0] @ labels[0]).max() / len(queries)
        return labels / slope if slope > 0 else labels

    def _visible(self, values: Array, cases: slice) -> Array:
        return values if self.queries is None else within_queries(values, self.queries[cases])

    def terms(self, margins: Array, cases: slice) -> tuple[Array, Array, Array]:
        """For margins (..., output, case): their summed loss (...), and each one's first and second derivative.

        For several classes the last is the probability, which `expand` completes.
        """
        labels, weights = self.labels[:, cases], self.weights[:, cases]
        if self.sample.truth.task == "multiclass":
            shifted = margins - margins.max(axis=-2, keepdims=True)
            odds = np.exp(np.maximum(shifted, -40))
            total = odds.sum(axis=-2, keepdims=True)
            second = odds / total
            losses, first = labels * (np.log(total) - shifted), second - labels
        elif self.loss == "log":
            odds = np.exp(-np.minimum(np.abs(margins), 40))
            unlikely = odds / (1 + odds)
            losses = np.log1p(odds) + np.maximum(margins, 0) - labels * margins
            first, second = np.where(margins > 0, 1 - unlikely, unlikely) - labels, unlikely * (1 - unlikely)
        elif self.exact:
            first = self._visible(margins - labels, cases)
            losses, second = first**2 / 2, np.ones_like(first)
        else:
            losses = np.sqrt((margins - labels) ** 2 + self.rounding**2)
            first, second = (margins - labels) / losses, (self.rounding / losses) ** 2 / losses
        return (losses * weights).sum(axis=(-2, -1), dtype=np.float64), first * weights, second * weights

    def chunks(self, part: slice, width: int) -> Iterator[slice]:
        """A part in pieces that suit `width` features. Queries stay whole."""
        size = max(CHUNK_VALUES // (width * len(self.labels)), 256) * (part.step or 1)
        size = size if self.queries is None else len(self.queries)
        return (slice(start, min(start + size, part.stop), part.step) for start in range(part.start, part.stop, size))

    def expand(
        self, design: Callable[[slice], tuple[Array, Array]], origin: Array, parts: list[slice], *, intercepts: bool
    ) -> Quadratic:
        """`design` gives cases' margins at the origin (output, case) and their features (feature, output, case).

        With `intercepts`, the last coefficients are a constant for each output.
        """
        size = len(origin)
        width = size - intercepts * len(self.labels)
        value, slope, curvature = np.zeros(len(parts)), np.zeros((len(parts), size)), np.zeros((len(parts), size, size))
        scatter = 0.0
        for index, part in enumerate(parts):
            for cases in self.chunks(part, width):
                margins, features = design(cases)
                losses, first, second = self.terms(margins, cases)
                features = self._visible(features, cases)
                shared = np.zeros((len(second), len(second)))
                if self.sample.truth.task == "multiclass":  # what lifts all classes alike changes nothing
                    chances = second / np.maximum(second.sum(axis=0), 1e-30)
                    features -= np.einsum("foc,oc->fc", features, chances)[:, None]
                    shared = second @ chances.T if intercepts else shared
                scores = np.einsum("foc,oc->fc", features, first)
                value[index] += losses
                slope[index, :width] += scores.sum(axis=1)
                scatter += float(np.vdot(scores, scores))
                if intercepts:
                    across = np.einsum("foc,oc->fo", features, second)
                    slope[index, width:] += first.sum(axis=1)
                    curvature[index, :width, width:] += across
                    curvature[index, width:, :width] += across.T
                    curvature[index, width:, width:] += np.diag(second.sum(axis=1)) - shared
                features *= np.sqrt(second)
                flat = features.reshape(width, -1)
                curvature[index, :width, :width] += flat @ flat.T
        noise = scatter / (np.einsum("pff->", curvature[:, :width, :width]) or 1.0)
        if self.loss == "log":  # a few rows that are all called right show less noise than there is
            noise = float(np.clip(noise, 1.0, 3.0 * self.weights.max()))
        return Quadratic(origin, value, slope, curvature, noise * self.sample.repeats)


def descend(
    expand: Callable[[Array], Quadratic], solve: Callable[[Quadratic], Array], start: Array, *, exact: bool
) -> tuple[Array, Quadratic]:
    """Newton's method: the best point, and an approximation that holds around it."""
    quadratic = expand(start)
    for _ in range(0 if exact else 10):
        point, before = solve(quadratic), quadratic.value.sum()
        change = quadratic.at(point) - before
        if abs(change) <= 2e-3 * before:  # over so short a step the approximation is as good as the loss
            return point, quadratic
        for _ in range(8):
            trial = expand(point)
            if trial.value.sum() <= before + 2 * max(change, 0):
                break
            point = (point + quadratic.origin) / 2
        else:
            break
        quadratic = trial
    return solve(quadratic) if exact else quadratic.origin, quadratic
