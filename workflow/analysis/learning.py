"""Learning curves on one fold, train against validation, by rounds and by rows, and what they say of a member."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oofstack.analysis.losses import clearly_above, some_rows, weighted_losses
from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold
from oofstack.competition.truth import Truth
from oofstack.models import training
from oofstack.models.fold_steps import Predictor, View, fit_fold
from oofstack.models.protocol import State

SCORED_ROWS = 5_000
STAGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
SHARES = (0.125, 0.25, 0.5)
HIGH_VARIANCE, HIGH_BIAS, MORE_DATA, SOUND = "high variance", "high bias", "more data would help", "no fault"

Point = Mapping[str, Any]
"""Where on a curve it is, "at", the mean "train" loss there, and each "validation" row's."""


def by_rounds(
    view: View,
    truth: Truth,
    fold: Fold,
    model: State,
    uncut: State,
    curve: Mapping[str, Any] | None,
    predictor: Predictor,
    rounds: int | None,
) -> dict[str, Any]:
    """A step: the fitted member, and the stages that led to it. A pilot's `uncut` model goes on past its best round."""
    last = rounds if curve is None else len(curve["losses"])
    counts = sorted({math.ceil(last * share) for share in STAGES}) if last else []
    stages = [
        _point(view, truth, fold, training.truncate(predictor.family.load(), uncut, count), predictor, count)
        for count in counts
    ]
    return {"found": {"fitted": _point(view, truth, fold, model, predictor, len(fold.fit)), "stages": stages}}


def by_rows(view: View, truth: Truth, fold: Fold, predictor: Predictor, share: float, **rest: Any) -> dict[str, Any]:
    """A step: the member's own fit, on a share of the fold's fitting rows. It takes all that `fit_fold` does."""
    fold = replace(fold, fit=some_rows(fold.fit, round(share * len(fold.fit)), truth))
    fitted = fit_fold(view, truth, fold, predictor=predictor, **rest)
    model = fitted["model"]
    if "curve" in fitted:
        model = training.truncate(predictor.family.load(), model, int(np.nanargmin(fitted["curve"]["losses"])) + 1)
    return {"found": _point(view, truth, fold, model, predictor, len(fold.fit))}


def learning_curves(
    staged: Mapping[str, Any], smaller: list[Point], *, piloted: bool, losses: Array, best: Array, constant: Array
) -> dict[str, Any]:
    """One member's curves and their reading.

    `losses`, `best` and `constant` are out-of-fold losses of the same rows: the member's, the best member's, and those
    of always answering the mean. `piloted` says that a pilot chose its rounds.
    """
    fitted, stages = staged["fitted"], staged["stages"]
    reading, why = _reading(fitted, [] if piloted else stages, piloted, losses, best, constant)
    if reading == SOUND and smaller and (fall := _fall(smaller[-1], fitted, errors=2)) >= 0.02:
        reading, why = MORE_DATA, f"its validation loss is {fall:.0%} lower on all rows than on half"
    return {
        "train": fitted["train"],
        "validation": fitted["validation"].mean(),
        "by_rounds": _curve(stages),
        "by_rows": _curve([*smaller, fitted] if smaller else []),
        "reading": reading,
        "why": why,
    }


def _reading(
    fitted: Point, stages: list[Point], piloted: bool, losses: Array, best: Array, constant: Array
) -> tuple[str, str]:
    """A gap between the two losses is no fault, since the best boosters have one. It must also cost something."""
    train, validation = fitted["train"], fitted["validation"].mean()
    both = f"its loss is {train:.3g} on rows it has seen and {validation:.3g} on others"
    best = best if clearly_above(constant, best, errors=2) else constant
    behind = losses.mean() - best.mean() if clearly_above(losses, best) else 0.0
    lost = behind / max(constant.mean() - best.mean(), 1e-300)
    if stages:
        lowest = min(stages, key=lambda stage: stage["validation"].mean())
        if train < validation and _fall(fitted, lowest) >= 0.05:
            return HIGH_VARIANCE, f"{both}, up from {lowest['validation'].mean():.3g} at round {lowest['at']}"
    rival = "a constant's" if best is constant else "the best member's"
    elsewhere = f"and over all folds {behind / max(best.mean(), 1e-300):.0%} above {rival}"
    memorises = not piloted and train < 0.2 * validation and lost >= 0.04 and behind >= 0.1 * best.mean()
    if memorises or (train < 0.6 * validation and lost >= 0.5):
        return HIGH_VARIANCE, f"{both}, {elsewhere}"
    if train >= 0.8 * validation:
        if lost >= (0.6 if piloted else 0.4) and best is not constant:
            return HIGH_BIAS, f"{both}, {elsewhere}"
        earlier = [stage for stage in stages if stage["at"] <= stages[-1]["at"] / 2]
        if earlier and _fall(earlier[-1], fitted) > 0.3 * _fall(stages[0], fitted) > 0:
            return HIGH_BIAS, f"{both}, and was still falling fast at its last round"
    return SOUND, both


def _fall(start: Point, end: Point, errors: float = 3.0) -> float:
    """The share by which the validation loss falls, or 0 if that could be chance."""
    before, after = start["validation"], end["validation"]
    return float(1 - after.mean() / before.mean()) if clearly_above(before, after, errors) else 0.0


def _curve(points: list[Point]) -> list[dict[str, float]]:
    return [{**point, "validation": point["validation"].mean()} for point in points]


def _point(view: View, truth: Truth, fold: Fold, model: State, predictor: Predictor, at: int) -> Point:
    def losses(rows: Array) -> Array:
        rows = some_rows(rows, SCORED_ROWS, truth)
        return weighted_losses(predictor.loss, truth[rows], predictor.outputs(view, model, rows, truth, 1))

    return {"at": at, "train": losses(fold.fit).mean(), "validation": losses(fold.valid)}
