"""Logits from least-squares estimates of class shares, which may stray outside 0 to 1 and are seldom sure enough."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from oofstack.competition.arrays import Array

_START = np.array([1.0, 0.5])


def _terms(shares: Array) -> Array:
    """(row, class, 2): each share, and the log of a version of it that is kept smoothly above zero."""
    return np.stack([shares, np.log((shares + np.sqrt(shares**2 + 0.01)) / 2)], axis=2)


def calibrated_logits(parameters: Array, shares: Array) -> Array:
    """(row, class). `parameters` are a slope for each of the two terms, then a bias for each class."""
    return np.asarray(_terms(shares) @ parameters[:2] + parameters[2:])


def fit_calibration(shares: Array, one_hot: Array, weights: Array) -> Array:
    """`shares` must be leave-one-out estimates: a kernel all but repeats the labels that it was fitted on."""
    terms = _terms(shares)
    # As in Platt's scaling, labels are softened by one row, or classes that never overlap would give endless slopes.
    one_hot = (len(one_hot) * one_hot + 1 / one_hot.shape[1]) / (len(one_hot) + 1)
    start = np.append(_START, np.zeros(shares.shape[1]))
    stiffness = np.append([0.1, 0.1], np.ones(shares.shape[1]))

    def objective(parameters: Array) -> tuple[float, Array]:
        logs = log_softmax(terms @ parameters[:2] + parameters[2:], axis=1)
        slopes = (np.exp(logs) - one_hot) * weights[:, None]
        pull = stiffness * (parameters - start)
        gradient = np.append(np.einsum("rc,rct->t", slopes, terms), slopes.sum(axis=0))
        return -weights @ (one_hot * logs).sum(axis=1) + pull @ (parameters - start) / 2, gradient + pull

    # Slopes below zero would turn the order of the rows round.
    bounds = [(0.01, None), (0, None)] + [(None, None)] * shares.shape[1]
    return np.asarray(minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds).x)
