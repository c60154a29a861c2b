"""Searches for what turns outputs into labels: thresholds, cut points and class multipliers.

All three move one boundary at a time. Each row has one answer below the boundary and another above it.
"""

from functools import partial

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.metrics import BUILT_IN, Metric
from oofstack.competition.truth import Truth


def apply_cuts(outputs: Array, cuts: Array) -> Array:
    """(row, target) outputs and (target, cut) rising cuts, to positions among the classes (row, target)."""
    return np.stack([np.searchsorted(own, column) for own, column in zip(cuts, outputs.T, strict=True)], axis=1)


def fit_cuts(metric: Metric, truth: Truth, outputs: Array) -> Array:
    """(target, cut): a threshold for each binary target, or the cut points between ordinal levels."""
    count = len(truth.classes) - 1
    cuts = np.tile(np.arange(count) + 0.5, (outputs.shape[1], 1))
    if truth.task == "binary":
        for target, column in enumerate(outputs.T):
            low, high = np.log(np.clip([column.min(), 1 - column.max()], 1e-4, 0.5)) * (1, -1)
            grid = 1 / (1 + np.exp(-np.linspace(low, high, 65)))
            below, above = apply_cuts(outputs, cuts), apply_cuts(outputs, cuts)
            below[:, target], above[:, target] = 0, 1
            cuts[target] = _best(metric, truth, column, below, above, grid, 0.5)
        return cuts
    # Regression draws outputs towards the middle. Cuts that restore the labels' shares are often the better start.
    shares = np.cumsum(np.bincount(truth.codes, minlength=count + 1))[:-1] / len(truth)
    starts = (cuts, np.quantile(outputs[:, 0], shares)[None])
    cuts = min(starts, key=lambda start: metric.error(metric.score(truth, apply_cuts(outputs, start))))
    own = cuts[0]
    for reach in (0.45, 0.2):
        for index in range(count):
            others = np.delete(own, index)
            below = np.searchsorted(others, outputs)
            low, high = np.concatenate([[-np.inf], own, [np.inf]])[[index, index + 2]]
            grid = np.clip(own[index] + np.linspace(-reach, reach, 11), low, high)
            own[index] = _best(metric, truth, outputs[:, 0], below, below + 1, grid, own[index])
    return cuts


def fit_multipliers(metric: Metric, truth: Truth, outputs: Array) -> Array:
    """(class,): what to multiply the probabilities by before the largest is taken."""
    size = len(truth.classes)
    shares = np.bincount(truth.codes, truth.weights, size)
    shares = np.where(shares > 0, shares, shares.max()) / shares.sum()
    if metric.name == "balanced_accuracy":  # the best rule for true probabilities, so a search could add only noise
        return np.asarray(1 / shares)
    starts = [shares**-power for power in (0.0, 0.25, 0.5, 1.0)]
    best = min(starts, key=lambda start: metric.error(metric.score(truth, (outputs * start).argmax(axis=1)[:, None])))
    rows, scaled = np.arange(len(outputs)), np.maximum(outputs, 1e-15) * best
    for index in np.argsort(shares, kind="stable")[:-1]:
        own = scaled[:, index].copy()
        scaled[:, index] = 0.0
        rival = scaled.argmax(axis=1)
        lead, grid = own / scaled[rows, rival], np.exp(np.linspace(-1.5, 1.5, 11))
        needed = _best(metric, truth, lead, rival[:, None], np.full((len(own), 1), index), grid, 1.0)
        best[index], scaled[:, index] = best[index] / needed, own / needed
    return np.asarray(best)


def _best(metric: Metric, truth: Truth, values: Array, below: Array, above: Array, grid: Array, start: float) -> float:
    """The point of the rising `grid` that scores best when rows whose value exceeds it answer `above`."""
    built_in = metric.name in BUILT_IN and not isinstance(metric.formula, partial)
    if built_in and below.shape[1] == 1:
        scores = _scores_from_counts(metric, truth, np.searchsorted(grid, values), below, above, len(grid))
    else:
        scores = [metric.score(truth, np.where(values[:, None] > point, above, below)) for point in grid]
    errors = np.nan_to_num([metric.error(score) for score in scores], nan=np.inf)
    # A lone dip is luck, so each point is judged with its neighbours.
    smooth = np.convolve(np.pad(errors, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")
    return float(grid[np.lexsort((np.abs(grid - start), smooth))[0]])


def _scores_from_counts(
    metric: Metric, truth: Truth, bins: Array, below: Array, above: Array, points: int
) -> list[float]:
    """Built-in metrics see only the confusion matrix, so one weighted row for each cell stands for all rows."""
    size = len(truth.classes)
    cells = (bins * size + truth.codes) * size
    low, high = (
        np.bincount(cells + answers[:, 0], truth.weights, (points + 1) * size**2).reshape(points + 1, -1).cumsum(axis=0)
        for answers in (below, above)
    )
    labels, answers = np.divmod(np.arange(size**2, dtype=np.float64)[:, None], size)
    tables = (low + (high[-1] - high))[:-1].astype(np.float64)
    return [metric.score(Truth(truth.task, labels, truth.targets, truth.classes, table), answers) for table in tables]
