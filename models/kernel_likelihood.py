"""A Matérn kernel, and the length scales, signal and noise under which the labels are likeliest."""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from oofstack.competition.arrays import Array

_SCALE_SPREAD = 0.8
"""The prior's standard deviation of each log scale about their mean. It keeps a few rows from picking columns."""


def _distances(first: Array, second: Array) -> Array:
    squares = first @ (-2 * second.T)
    squares += (first**2).sum(axis=1)[:, None]
    squares += (second**2).sum(axis=1)
    distances: Array = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
    return distances


def matern(first: Array, second: Array) -> Array:
    """(first row, second row): the Matérn 3/2 kernel between features that are already scaled."""
    distances = _distances(first, second)
    kernel = np.exp(-distances)
    distances += 1
    kernel *= distances
    return np.asarray(kernel)


def negative_evidence(
    parameters: Array, features: Array, groups: Array, targets: Array, weights: Array
) -> tuple[float, Array]:
    """Minus the log marginal likelihood with the scales' prior, and its gradient.

    `parameters` are the logs of each group's inverse length scale, and last of the noise as a share of the signal.
    The signal's own variance has a closed form. `groups` (feature,) says which scale each feature takes.
    """
    logs, noise = parameters[:-1], np.exp(parameters[-1]) / weights
    scaled = features * np.exp(logs)[groups]
    distances = _distances(scaled, scaled)
    decay = np.exp(-distances)
    factor, _ = lapack.dpotrf(((1 + distances) * decay + np.diag(noise)).T, lower=True, overwrite_a=True)
    duals, _ = lapack.dpotrs(factor, targets, lower=True)
    signal = (duals * targets).mean() + 1e-12
    # One-hot targets sum to one, and so hold one column fewer than they seem to.
    copies = max(targets.shape[1] - 1, 1)
    value = copies * (len(targets) * np.log(signal) / 2 + np.log(factor.diagonal()).sum())

    lower, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    pull = lower + lower.T - np.diag(lower.diagonal()) - duals @ (duals.T / (signal * targets.shape[1]))
    by_noise = copies * (pull.diagonal() @ noise) / 2
    pull *= decay
    by_feature = copies * (scaled * (pull @ scaled) - scaled**2 * pull.sum(axis=1)[:, None]).sum(axis=0)
    strays = (logs - logs.mean()) / _SCALE_SPREAD
    by_scale = np.bincount(groups, by_feature, len(logs)) + strays / _SCALE_SPREAD
    return float(value + strays @ strays / 2), np.append(by_scale, by_noise)


def fit_scales(features: Array, groups: Array, targets: Array, weights: Array, steps: int) -> tuple[Array, float]:
    """Each feature's inverse length scale, and the noise as a share of the signal."""
    count = int(groups.max()) + 1
    start = np.append(np.full(count, np.log(0.7 / np.sqrt(features.var(axis=0).sum() + 0.1))), np.log(0.1))
    if steps:
        bounds = [(-9, 3)] * count + [(np.log(1e-6), np.log(100))]
        options = {"maxfun": steps, "ftol": 1e-5}
        data = (features, groups, targets, weights)
        start = minimize(negative_evidence, start, data, "L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return np.exp(start[:-1])[groups], float(np.exp(start[-1]))
