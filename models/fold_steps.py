"""The steps that fit a member in one fold, and predict with it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Fold
from oofstack.competition.losses import Loss
from oofstack.competition.truth import Truth
from oofstack.features.frames import plain
from oofstack.models import training
from oofstack.models.families import Family
from oofstack.models.matrix import Columns, assemble, describe_columns
from oofstack.models.options import TrainingOptions
from oofstack.models.protocol import Matrix, State

WATCHED_ROWS = 100_000

View = Mapping[str, Any]
"""What a member sees of some rows: "frames" by block, and for its "parent" a view with that one's "model" added."""


@dataclass(frozen=True)
class Predictor:
    """All that predicting needs besides the fitted state."""

    family: Family
    loss: Loss
    parent: "Predictor | None" = None
    parent_gives: str = "margin"

    def matrix(self, view: View, columns: Columns, rows: Array | slice, task: Truth, threads: int) -> Matrix:
        if self.parent is None:
            return assemble(view["frames"], columns, rows)
        fitted = view["parent"]["model"]
        if self.parent_gives == "features":
            inner = self.parent.matrix(view["parent"], fitted["columns"], rows, task, threads)
            return self.parent.family.load().represent(fitted["fits"][0][0]["model"], inner, threads)
        margin = self.parent.outputs(view["parent"], fitted, rows, task, threads)
        return replace(assemble(view["frames"], columns, rows), offset=margin)

    def outputs(self, view: View, fitted: State, rows: Array | slice, task: Truth, threads: int) -> Array:
        matrix = self.matrix(view, fitted["columns"], rows, task, threads)
        if not len(matrix):
            return np.zeros((0, len(task.outputs)))
        return training.infer(self.family.load(), fitted, matrix, task, self.loss, threads)


@dataclass(frozen=True)
class Recipe:
    settings: Mapping[str, Any]
    options: TrainingOptions
    without: tuple[str, ...]
    extra_rows: int
    extra_weight: float
    device: str


def fit_fold(
    view: View,
    truth: Truth,
    fold: Fold,
    rounds: Mapping[str, float] | None,
    rows: pd.DataFrame | None,
    predictor: Predictor,
    recipe: Recipe,
    seed: int,
    threads: int,
    pilot: bool,
) -> dict[str, Any]:
    """A pilot watches the validation rows and gives its "curve". Any other fit gives their predictions, "oof"."""
    model = predictor.family.load()
    if predictor.parent and predictor.parent_gives == "margin" and not model.takes_offset:
        raise UserError(f"A {predictor.family.name} model cannot start from a parent's margin. A booster can.")
    options, count, fit_rows = recipe.options, recipe.options.rounds, len(fold.fit)
    if options.bagging < 1 and options.seeds == 1:  # so that only the rows that are drawn become a matrix
        fold = replace(fold, fit=fold.fit[training.draw_rows(fit_rows, options.bagging, seed)])
        options = options.model_copy(update={"bagging": 1.0})
    columns = describe_columns(view["frames"], fold.fit, recipe.without)
    if rounds is not None:
        # A refit has more rows than the pilot had, and so can take more rounds.
        count = round(rounds["count"] * (1 if len(fold.valid) else fit_rows / rounds["rows"]))
    watched = fold.valid if truth.queries is not None else fold.valid[sample_rows(len(fold.valid), WATCHED_ROWS)]
    state = training.train(
        model,
        recipe.settings,
        predictor.matrix(view, columns, fold.fit, truth, threads),
        _weighted(truth, fold, recipe, rows),
        predictor.loss,
        seed=seed,
        threads=threads,
        rounds=count,
        watch=(predictor.matrix(view, columns, watched, truth, threads), truth[watched]) if pilot else None,
        options=options,
        device=recipe.device,
    )
    state["columns"] = columns
    if pilot:
        return {"curve": {"losses": state.pop("curve"), "rows": fit_rows}, "model": state}
    return {"model": state, "oof": predictor.outputs(view, state, fold.valid, truth, threads)}


def choose_rounds(curves: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One count for all folds: the best of the pilots' mean curve, as far as all of them went."""
    shortest = min(len(curve["losses"]) for curve in curves.values())
    mean = np.mean([curve["losses"][:shortest] for curve in curves.values()], axis=0)
    rows = np.mean([curve["rows"] for curve in curves.values()])
    return {"rounds": {"count": int(np.nan_to_num(mean, nan=np.inf).argmin()) + 1, "rows": rows}}


def settle_pilot(
    view: View, task: Truth, fold: Fold, model: State, rounds: Mapping[str, Any], predictor: Predictor, threads: int
) -> dict[str, Any]:
    """Cut a pilot back to the chosen count, so that the saved model is the one that is scored."""
    state = training.truncate(predictor.family.load(), model, rounds["count"])
    return {"model": state, "oof": predictor.outputs(view, state, fold.valid, task, threads)}


def predict_rows(view: View, task: Truth, model: State, predictor: Predictor, threads: int) -> dict[str, Array]:
    return {"outputs": predictor.outputs(view, model, slice(None), task, threads)}


def _weighted(truth: Truth, fold: Fold, recipe: Recipe, rows: pd.DataFrame | None) -> Truth:
    """The fitting rows' truth, with the weights of extra rows and of those that the user's rule names."""
    fitted, factors = truth[fold.fit], np.ones(len(fold.fit))
    factors[fold.fit >= len(truth) - recipe.extra_rows] = recipe.extra_weight
    if rows is not None and (rule := recipe.options.rule) is not None:
        labels = np.array(truth.classes)[fitted.labels.astype(np.intp)] if truth.classes else fitted.labels
        table = plain(rows.take(fold.fit)).assign(**dict(zip(truth.targets, labels.T, strict=True)))
        named = np.asarray(table.eval(rule) if isinstance(rule, str) else rule(table))
        if named.dtype != bool or named.shape != factors.shape:
            raise UserError(f"The rule {rule!r} must be true or false for each row.")
        factors[named] *= recipe.options.outlier_weight
    if (factors == 1).all():
        return fitted
    return replace(fitted, weights=factors * (1 if fitted.weights is None else fitted.weights))
