"""A penalised additive model: linear splines of the numbers, and a coefficient for each level."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from oofstack.competition.arrays import Array, deal, sample_rows
from oofstack.models.linear_design import Design, build_design, fit_terms, row_width, term_columns
from oofstack.models.linear_solvers import Penalty, descend, solve
from oofstack.models.margin_loss import Loss, make_loss
from oofstack.models.protocol import Fitting, Matrix, Model, State
from oofstack.models.ranges import Allowed, Range, check_values
from oofstack.models.scaling import chunks

if TYPE_CHECKING:
    from optuna import Trial

_L1_RATIOS = {"l2": 0.0, "l1": 1.0, "elasticnet": 0.5}
_SETTINGS: Allowed = {
    "penalty": tuple(_L1_RATIOS),
    "l1_ratio": Range(0, 1),
    "strength": Range(1e-6),
    "knots": Range(0, 256, whole=True),
    "solver": ("auto", "batch", "stochastic"),
    "epochs": Range(1, whole=True),
}
_MOST_CELLS = 40_000_000
"""The largest design that is held whole. Beyond it a sample is solved, and stochastic passes bring in the rest."""
_INNER_FOLDS = 5


class Linear(Model):
    takes_offset = True

    def fit(self, fitting: Fitting) -> State:
        examples, settings = fitting.examples, fitting.settings
        terms = fit_terms(examples.matrix, settings.get("knots", _default_knots(examples.matrix)))
        most = max(2_000, _MOST_CELLS // (row_width(terms) + 10 * fitting.outputs))
        solver = settings.get("solver", "auto")
        stochastic = solver == "stochastic" or (solver == "auto" and len(examples) > most)
        sample = examples[sample_rows(len(examples), min(most // 2, 50_000), fitting.seed)] if stochastic else examples
        design, loss = build_design(terms, sample.matrix), make_loss(sample, fitting.objective, fitting.outputs)

        l1_ratio = settings.get("l1_ratio", _L1_RATIOS[settings.get("penalty", "l2")])
        coefficients = np.zeros((fitting.outputs, 1 + len(term_columns(terms))), dtype=np.float32)
        if "strength" in settings:
            penalty = Penalty(settings["strength"], l1_ratio)
        else:
            penalty, coefficients = _choose_penalty(design, loss, l1_ratio, coefficients, fitting.seed)
        coefficients = solve(design, loss, penalty, coefficients, 1e-6 if "strength" in settings else 1e-5)
        if stochastic:
            squares = design.diagonal((loss.at(design.margins(coefficients))[1] ** 2).mean(axis=0))
            count = int(np.clip(len(examples) // 256, 1, max(100, len(examples) // 4096)))
            epochs = settings.get("epochs", 2 if len(examples) < 1_000_000 else 1)
            batches = _batches(fitting, terms, count, epochs)
            coefficients = descend(batches, count * epochs, 1 / count, penalty, coefficients, squares)

        state = {"terms": terms, "coefficients": coefficients, "strength": penalty.strength}
        typical = examples.matrix[sample_rows(len(examples), max(50, 50_000 // coefficients[:, :20].size))]
        state["importance"] = self.contributions(state, typical)[:, :, :-1].std(axis=0).mean(axis=0)
        return state

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        terms, coefficients = state["terms"], state["coefficients"].astype(np.float64)
        parts = chunks(len(matrix), row_width(terms))
        return np.vstack([build_design(terms, matrix[rows]).margins(coefficients).T for rows in parts])

    def contributions(self, state: State, matrix: Matrix) -> Array:
        width = len(matrix.levels)
        columns = np.concatenate([[width], term_columns(state["terms"])])
        design = build_design(state["terms"], matrix)
        count = len(design.dense)
        shares = []
        for coefficients in state["coefficients"].astype(np.float64):
            to_columns = sparse.csr_array((coefficients, (np.arange(len(columns)), columns)), (len(columns), width + 1))
            shares.append(design.dense.T @ to_columns[:count] + (design.flags @ to_columns[count:]).toarray())
        return np.stack(shares, axis=1)

    def importance(self, state: State) -> Array:
        return np.asarray(state["importance"])

    def setting_names(self) -> list[str]:
        return list(_SETTINGS)

    def check(self, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        check_values("linear", settings, _SETTINGS)

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "l1_ratio": trial.suggest_categorical("l1_ratio", [0.0, 0.1, 0.5, 1.0]),
            "strength": trial.suggest_float("strength", 0.01, 1000, log=True),
            "knots": trial.suggest_categorical("knots", [0, 2, 4, 8, 16, 32]),
        }


def _default_knots(matrix: Matrix) -> int:
    """As many as the rows support, within about 400 terms in all."""
    return int(max(0, min(len(matrix) ** (1 / 3) / 1.5, 16, 400 / max(len(matrix.numeric), 1) - 2)))


def _choose_penalty(design: Design, loss: Loss, l1_ratio: float, start: Array, seed: int) -> tuple[Penalty, Array]:
    """Weaken the penalty until the loss on inner held-out rows stops falling. Also gives coefficients to go on from."""
    rows = len(loss.weights)
    folds = deal(np.arange(rows), _INNER_FOLDS, seed)
    # One inner fold of a large table is as steady a judge as all five of a small one.
    held_out = [folds == fold for fold in range(int(np.clip(8_000_000 // (rows * start.size), 1, _INNER_FOLDS)))]
    fits = [start] * len(held_out)
    strength = 3 * np.sqrt(rows) if l1_ratio else 30.0 * (len(design.dense) / 10 + design.flags.nnz / rows)
    best, best_loss = (Penalty(strength, l1_ratio), start), np.inf
    while strength > 1e-3:
        penalty, held_loss = Penalty(float(strength), l1_ratio), 0.0
        for index, held in enumerate(held_out):
            fits[index] = solve(design, replace(loss, weights=loss.weights * ~held), penalty, fits[index], 1e-4)
            held_loss += replace(loss, weights=loss.weights * held).at(design.margins(fits[index]))[0]
        if held_loss < best_loss:
            best = penalty, fits[0]
        # Under a strong L1 penalty nothing has entered yet, so a level loss is no reason to stop.
        if held_loss > best_loss * (1 - 2e-4) and fits[0][:, 1:].any():
            break
        best_loss = min(best_loss, held_loss)
        strength /= 4
    return best


def _batches(fitting: Fitting, terms: State, count: int, epochs: int) -> Iterator[tuple[Design, Loss]]:
    random = np.random.default_rng(fitting.seed)
    for _ in range(epochs):
        for rows in np.array_split(random.permutation(len(fitting.examples)), count):
            batch = fitting.examples[rows]
            yield build_design(terms, batch.matrix), make_loss(batch, fitting.objective, fitting.outputs)
