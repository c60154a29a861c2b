"""Blend weights that are never negative and sum to one: shrunk, exact or greedy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.quadratic import Objective, Quadratic, descend

SHRINKAGE = 25.0
"""The precision of the prior belief about a weight: within 0.2 of an equal share. Rows soon outweigh it."""
GREEDY_STEPS = 100
BAGGED_BELOW = 5000
BAGS = 24


def on_simplex(curvature: Array, pull: Array, start: Array) -> Array:
    """The weights that minimise w'Aw / 2 - b'w, by an active-set method. `start` is any valid set of weights."""
    weights, free = start.copy(), start > 0
    for _ in range(10 * len(start)):
        index = np.flatnonzero(free)
        free_pull, per_unit = np.linalg.solve(
            curvature[index][:, index], np.stack([pull[index], np.ones(len(index))], 1)
        ).T
        price = (free_pull.sum() - 1) / per_unit.sum()
        target = free_pull - price * per_unit
        if target.min() < 0:  # go as far as the first weight that reaches zero
            reach = np.divide(
                weights[index], weights[index] - target, out=np.full(len(index), np.inf), where=target < 0
            )
            weights[index] += reach.min() * (target - weights[index])
            weights[index[reach.argmin()]], free[index[reach.argmin()]] = 0.0, False
            continue
        weights[index] = target
        eager = np.where(free, 0.0, (pull - curvature @ weights - price) / np.diag(curvature))
        if eager.max() <= 1e-7:
            break
        free[eager.argmax()] = True
    weights = np.maximum(weights, 0.0)
    return np.asarray(weights / weights.sum())


def best_weights(
    quadratic: Quadratic,
    shrinkage: float,
    start: Array,
    parts: Array | slice = slice(None),
    allowed: Array | None = None,
) -> Array:
    """(member,): the best blend of the `allowed` members on some parts, drawn towards equal weights."""
    curvature, pull = quadratic.over(parts)
    index = np.arange(len(start)) if allowed is None else np.flatnonzero(allowed)
    # The small terms keep the system solvable where members are equal, or make no error at all.
    ridge = max(shrinkage, 1e-3) * quadratic.noise + 1e-6 * np.diag(curvature)[index]
    ridge += 1e-9 * np.median(ridge) or 1e-30
    begin = start[index] if start[index].any() else np.ones(len(index))
    weights = np.zeros(len(start))
    weights[index] = on_simplex(curvature[index][:, index] + np.diag(ridge), pull[index], begin / begin.sum())
    return weights


def fit_weights(
    objective: Objective, shrinkage: float, solve: Callable[[Quadratic], Array] | None = None
) -> tuple[Array, Quadratic]:
    """The best weights (member,) on the whole sample, and the loss around them. `solve` is another way to pick them."""
    margins = objective.sample.margins

    def best(near: Quadratic) -> Array:
        return best_weights(near, shrinkage, near.origin)

    def expand(parts: list[slice], weights: Array) -> Quadratic:
        used = np.flatnonzero(weights)

        def design(cases: slice) -> tuple[Array, Array]:
            blend = np.einsum("m,moc->oc", weights[used].astype(margins.dtype), margins[used, :, cases])
            return blend, margins[:, :, cases] - blend

        return objective.expand(design, weights, parts, intercepts=False)

    start = np.eye(len(margins))[objective.leader]
    if not objective.exact and (objective.preview.step or 1) > 2:  # the long first steps need only a few rows
        start = descend(partial(expand, [objective.preview]), best, start, exact=False)[0]
    return descend(partial(expand, objective.sample.parts), solve or best, start, exact=objective.exact)


def greedy_weights(sample: Sample, quadratic: Quadratic, seed: int, steps: int = GREEDY_STEPS) -> Array:
    """Caruana's selection with replacement, stopped at its best step.

    On a small table it is bagged. Resampling the rows would shake the slope by a known amount, so each bag is
    given such a shake directly.
    """
    curvature, pull = quadratic.over()
    pulls = pull[None]
    if len(sample.truth) < BAGGED_BELOW * sample.repeats:
        sizes, directions = np.linalg.eigh(curvature * quadratic.noise)
        draws = np.random.default_rng(seed).standard_normal((BAGS // 2, len(pull)))
        shakes = (draws * np.sqrt(np.maximum(sizes, 0))) @ directions.T
        pulls = pull + np.vstack([shakes, -shakes])
    bags = np.arange(len(pulls))
    counts, best, lowest = np.zeros(pulls.shape), np.zeros(pulls.shape), np.full(len(pulls), np.inf)
    for step in range(1, steps + 1):
        pushed = counts @ curvature
        squares = (pushed * counts).sum(axis=1, keepdims=True) + 2 * pushed + np.diag(curvature)
        losses = squares / (2 * step**2) - ((pulls * counts).sum(axis=1, keepdims=True) + pulls) / step
        counts[bags, losses.argmin(axis=1)] += 1
        better = losses.min(axis=1) < lowest
        best[better], lowest[better] = counts[better] / step, losses.min(axis=1)[better]
    return np.asarray(best.mean(axis=0))
