"""A Gaussian process with length scales for each column, for tables of up to a few thousand rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from oofstack.competition.arrays import Array, sample_rows
from oofstack.models.kernel_calibration import calibrated_logits, fit_calibration
from oofstack.models.kernel_likelihood import fit_scales, matern
from oofstack.models.protocol import Fitting, Matrix, Model, State
from oofstack.models.ranges import Allowed, Range, check_values
from oofstack.models.scaling import chunks, fit_scaling, one_hot, quantiles, sorted_numbers, squash

if TYPE_CHECKING:
    from optuna import Trial

_SETTINGS: Allowed = {
    "search_rows": Range(2, whole=True),
    "search_steps": Range(0, whole=True),
    "centres": Range(2, whole=True),
    "smoothing": Range(1e-3),
    "reach": Range(1e-3),
}
_EXACT_ROWS = 3_000
_MOST_LEVELS = 24
_RANK_SHARES = np.linspace(0, 1, 65)


class Kernel(Model):
    def fit(self, fitting: Fitting) -> State:
        examples, settings = fitting.examples, fitting.settings
        samples = sorted_numbers(examples.matrix)
        knots = np.array([quantiles(ordered, _RANK_SHARES) for ordered in samples])
        state: State = {"objective": fitting.objective, "scaling": fit_scaling(samples), "knots": knots}
        features, groups = _features(state, examples.matrix)
        weights = np.ones(len(examples)) if examples.weights is None else np.maximum(examples.weights, 1e-9)
        classes = {"binary": 2, "multiclass": fitting.outputs}.get(fitting.objective)
        labels = (examples.labels == np.arange(classes)).astype(float) if classes else examples.labels
        state["baseline"] = weights @ labels / weights.sum()
        if fitting.objective == "absolute":
            order = labels[:, 0].argsort()
            state["baseline"] = labels[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]]
        targets = labels - state["baseline"]

        rows = sample_rows(len(examples), settings.get("search_rows", 640), fitting.seed)
        scales, noise = fit_scales(
            features[rows], groups, targets[rows], weights[rows], settings.get("search_steps", 15)
        )
        state["scales"] = scales / settings.get("reach", 1)
        features *= state["scales"]
        noises = noise * settings.get("smoothing", 1) / weights
        most = settings.get("centres", _EXACT_ROWS if len(examples) <= _EXACT_ROWS else 1_000)
        centre_rows = sample_rows(len(examples), most, fitting.seed)
        state["centres"] = features[centre_rows]

        state["duals"], errors = _solve(features, centre_rows, targets, noises)
        for _ in range(4 if fitting.objective == "absolute" else 0):
            # Trusting each row in inverse proportion to its error draws the mean towards the median.
            sizes = np.abs(targets - _estimate(state, features))[:, 0]
            typical = np.abs(errors).mean() + 1e-9
            state["duals"], _ = _solve(features, centre_rows, targets, noises * np.maximum(sizes / typical, 0.1))
        if classes:
            labels = labels[centre_rows]
            state["calibration"] = fit_calibration(labels - errors, labels, weights[centre_rows])
        return state

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        estimates = state["baseline"] + _estimate(state, _features(state, matrix)[0] * state["scales"])
        if "calibration" not in state:
            return np.asarray(estimates)
        logits = calibrated_logits(state["calibration"], estimates)
        return np.diff(logits, axis=1) if state["objective"] == "binary" else logits

    def setting_names(self) -> list[str]:
        return list(_SETTINGS)

    def check(self, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        check_values("kernel", settings, _SETTINGS)

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "smoothing": trial.suggest_float("smoothing", 0.1, 10, log=True),
            "reach": trial.suggest_float("reach", 0.3, 3, log=True),
            "search_steps": trial.suggest_int("search_steps", 3, 60, log=True),
        }


def _features(state: State, matrix: Matrix) -> tuple[Array, Array]:
    """(row, feature), and for each feature the length scale that it takes. A column's levels share one.

    A number enters by its value and by its rank. With a scale for each, the likelihood can straighten a skewed column.
    """
    numbers = matrix.values[:, matrix.numeric]
    ranks = np.zeros(numbers.shape)
    for position, knots in enumerate(state["knots"]):
        distinct, counts = np.unique(knots, return_counts=True)
        ranks[:, position] = np.interp(numbers[:, position], distinct, (counts.cumsum() - counts / 2) / len(knots))
    flags, sizes = one_hot(matrix, _MOST_LEVELS)
    features = np.hstack([squash(state["scaling"], numbers), 3.5 * np.nan_to_num(ranks - 0.5), flags])
    sizes = np.append(np.ones(2 * numbers.shape[1], dtype=int), sizes)
    return features, np.repeat(np.arange(len(sizes)), sizes)


def _estimate(state: State, features: Array) -> Array:
    parts = chunks(len(features), 4 * len(state["centres"]))
    return np.vstack([matern(features[rows], state["centres"]) @ state["duals"] for rows in parts])


def _solve(features: Array, centre_rows: Array | slice, targets: Array, noises: Array) -> tuple[Array, Array]:
    """Each centre's coefficients, and the leave-one-out errors of the centres' rows. Both are (centre, target).

    With fewer centres than rows this is Nyström's approximation, whose cost is linear in the rows.
    """
    centres = features[centre_rows]
    among = matern(centres, centres)
    if len(centres) == len(features):
        among[np.diag_indices_from(among)] += noises
        whiten = _inverse_factor(among)
        duals = whiten.T @ (whiten @ targets)
        return duals, duals / np.einsum("ij,ij->j", whiten, whiten)[:, None]

    # Whitened by the centres' own kernel, the normal equations stay well conditioned where the noise is small.
    whiten = _inverse_factor(among + 1e-8 * np.eye(len(centres)))
    gram, moments = np.eye(len(centres)), np.zeros((len(centres), targets.shape[1]))
    for rows in chunks(len(features), len(centres)):
        trust = noises[rows, None] ** -0.5
        basis = matern(features[rows], centres) @ whiten.T * trust
        gram += basis.T @ basis
        moments += basis.T @ (targets[rows] * trust)
    root = _inverse_factor(gram)
    duals = whiten.T @ (root.T @ (root @ moments))
    leverage = ((root @ (whiten @ among)) ** 2).sum(axis=0) / noises[centre_rows]
    return duals, (targets[centre_rows] - among @ duals) / np.maximum(1 - leverage, 1e-6)[:, None]


def _inverse_factor(symmetric: Array) -> Array:
    """The inverse of the lower Cholesky factor. The argument is overwritten."""
    factor = linalg.cholesky(symmetric.T, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])
