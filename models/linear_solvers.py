"""Three ways to minimise a penalised loss: conjugate gradients, proximal gradients, and a stochastic pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from oofstack.competition.arrays import Array, sample_rows
from oofstack.models.linear_design import Design
from oofstack.models.margin_loss import Loss

_BIAS_PENALTY = 0.01
"""Just enough to keep the logit of an absent class finite."""
_MOST_GRAM_TERMS = 1_200
_GRAM_ROWS = 3_000


@dataclass(frozen=True)
class Penalty:
    """`strength * (l1_ratio * |w| + (1 - l1_ratio) * w² / 2)` for each coefficient, against the sum of the losses."""

    strength: float
    l1_ratio: float

    def per_term(self, count: int) -> tuple[Array, Array]:
        lasso = np.full(count, self.strength * self.l1_ratio, dtype=np.float32)
        ridge = np.full(count, self.strength * (1 - self.l1_ratio), dtype=np.float32)
        lasso[0], ridge[0] = 0, _BIAS_PENALTY
        return lasso, ridge


def solve(design: Design, loss: Loss, penalty: Penalty, start: Array, tolerance: float) -> Array:
    """Coefficients from `start` on, until a step gains less than `tolerance` as a share of the objective."""
    lasso, ridge = penalty.per_term(start.shape[1])
    if penalty.l1_ratio:
        return _proximal_gradients(design, loss, lasso, ridge, start, tolerance / 10)
    return _conjugate_gradients(design, loss, ridge, start, tolerance)


def _preconditioner(design: Design, curvature: Array, ridge: Array) -> Callable[[Array], Array]:
    """Roughly the inverse Hessian: in full among the dense terms, which are much alike, and diagonal for levels."""
    count, rows = design.dense.shape
    if count > _MOST_GRAM_TERMS:
        diagonal = design.diagonal(curvature) + ridge
        return lambda gradient: gradient / diagonal
    stride = -(-rows // _GRAM_ROWS)
    sample = sample_rows(rows, rows // stride)
    scaled = design.dense[:, sample] * np.sqrt(stride * curvature[sample])
    gram = (scaled @ scaled.T).astype(np.float64)
    # The damping stands in for terms that are rare enough for the sample to miss.
    damping = (stride - 1) * curvature.mean() + 1e-5 * gram.diagonal()
    factors = linalg.lu_factor(gram + np.diag(ridge[:count] + damping), check_finite=False)
    levels = design.flags.T @ curvature + ridge[count:]

    def precondition(gradient: Array) -> Array:
        dense = linalg.lu_solve(factors, gradient[:, :count].T, check_finite=False).T
        return np.hstack([dense, gradient[:, count:] / levels], dtype=np.float32)

    return precondition


def _conjugate_gradients(design: Design, loss: Loss, ridge: Array, coefficients: Array, tolerance: float) -> Array:
    def objective(coefficients: Array, margins: Array) -> tuple[float, Array, Array]:
        value, slope, curvature = loss.at(margins)
        return value + _dot(ridge * coefficients, coefficients) / 2, slope, curvature

    margins = design.margins(coefficients)
    value, slope, curvature = objective(coefficients, margins)
    precondition = _preconditioner(design, curvature.mean(axis=0), ridge)
    direction = last_gradient = np.zeros_like(coefficients)
    last_norm = np.inf
    for _ in range(100):
        gradient = design.correlate(slope) + ridge * coefficients
        scaled = precondition(gradient)
        direction = max(0.0, _dot(scaled, gradient - last_gradient) / last_norm) * direction - scaled
        if _dot(gradient, direction) >= 0:
            direction = -scaled
        last_gradient, last_norm = gradient, _dot(scaled, gradient)
        if last_norm <= 0:
            break
        # Margins are linear in the coefficients, so the search along a direction needs no more products.
        change = design.margins(direction)
        step = -_dot(gradient, direction) / (_dot(curvature * change, change) + _dot(ridge * direction, direction))
        for _ in range(20):
            reached, slope, curvature = objective(coefficients + step * direction, margins + step * change)
            if reached <= value:
                break
            step /= 3
        coefficients, margins = coefficients + step * direction, margins + step * change
        gain, value = value - reached, reached
        if gain <= tolerance * value:
            break
    return coefficients


def _proximal_gradients(
    design: Design, loss: Loss, lasso: Array, ridge: Array, coefficients: Array, tolerance: float
) -> Array:
    """FISTA in the metric of the Hessian's diagonal, with backtracking."""
    margins = design.margins(coefficients)
    metric = design.diagonal(loss.at(margins)[2].mean(axis=0)) + 1e-2
    ahead, ahead_margins = coefficients, margins
    stiffness, values = 1.0, [np.inf] * 5
    for iteration in range(400):
        ahead_value, slope, _ = loss.at(ahead_margins)
        gradient = design.correlate(slope)
        stiffness *= 0.9
        for _ in range(30):
            steps = 1 / (stiffness * metric)
            moved = _shrink(ahead - steps * gradient, steps * lasso, steps * ridge)
            moved_margins = design.margins(moved)
            value, change = loss.at(moved_margins)[0], moved - ahead
            if value <= (1 + 1e-7) * ahead_value + _dot(gradient + change / (2 * steps), change):
                break
            stiffness *= 2
        momentum = iteration / (iteration + 3)
        ahead = moved + momentum * (moved - coefficients)
        ahead_margins = moved_margins + momentum * (moved_margins - margins)
        coefficients, margins = moved, moved_margins
        values.append(value + _dot(lasso * np.sign(moved) + ridge * moved / 2, moved))
        if abs(values[-6] - values[-1]) <= 5 * tolerance * values[-1]:
            break
    return coefficients


def descend(
    batches: Iterable[tuple[Design, Loss]], count: int, share: float, penalty: Penalty, start: Array, squares: Array
) -> Array:
    """Proximal AdaGrad over `count` batches, each a `share` of the table, at a rate that falls to nothing.

    `squares` (term,) is the squared gradient that each term counts as having seen already.
    """
    lasso, ridge = penalty.per_term(start.shape[1])
    coefficients = start
    for done, (design, loss) in enumerate(batches):
        gradient = design.correlate(loss.at(design.margins(coefficients))[1])
        squares = squares + gradient**2
        steps = 0.2 * (1 - done / count) / np.sqrt(squares + 1)
        coefficients = _shrink(coefficients - steps * gradient, steps * share * lasso, steps * share * ridge)
    return coefficients


def _shrink(values: Array, lasso: Array, ridge: Array) -> Array:
    shrunk: Array = np.sign(values) * np.maximum(np.abs(values) - lasso, 0) / (1 + ridge)
    return shrunk


def _dot(first: Array, second: Array) -> float:
    return float((first * second).sum(dtype=np.float64))
