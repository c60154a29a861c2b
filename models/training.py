"""Any model on any task: the loss's space, target scaling, several targets, seeds and the training options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import derive_seed
from oofstack.competition.losses import Loss, from_margins, from_space, to_margins, to_space
from oofstack.competition.truth import Truth
from oofstack.models.options import TRANSFORMS, TrainingOptions, outlying, rebalance
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, Objective, State

NO_OPTIONS = TrainingOptions()


def objective_for(truth: Truth, loss: Loss) -> Objective:
    if truth.task in ("binary", "multiclass", "ranking"):
        return truth.task
    return "absolute" if loss in ("absolute", "relative") else "squared"


def train(
    model: Model,
    settings: Mapping[str, Any],
    matrix: Matrix,
    truth: Truth,
    loss: Loss,
    *,
    seed: int = 0,
    threads: int = 1,
    rounds: int | None = None,
    watch: tuple[Matrix, Truth] | None = None,
    options: TrainingOptions = NO_OPTIONS,
    device: str = "cpu",
) -> State:
    """A matrix's offset is here a parent's outputs, in natural units. A watched fit's state has a "curve"."""
    objective = objective_for(truth, loss)
    state: State = {"centre": 0.0, "scale": 1.0, "transform": options.target_transform}
    if objective in ("squared", "absolute") and model.scales_target(settings):
        labels = model_margins(state, truth, loss, truth.labels)
        spread = labels.std(axis=0)
        state |= {"centre": np.median(labels, axis=0), "scale": np.where(spread > 0, spread, 1.0)}
    examples = _examples(state, matrix, truth, loss, options)
    watched = None if watch is None else _examples(state, *watch, loss, NO_OPTIONS)
    balanced = bool(options.balance or options.class_weights)
    apart = len(truth.targets) > 1 and (balanced or not model.several_targets)
    outputs = 1 if apart else len(truth.outputs)
    whole = Fitting(examples, objective, outputs, settings, seed, threads, rounds, watched, device)

    def fit(draw: int, target: int) -> State:
        fitting = replace(whole, seed=derive_seed(seed, draw) if draw else seed)
        if apart:
            fitting = replace(fitting, examples=examples.target(target), watch=watched and watched.target(target))
        if options.bagging < 1:
            drawn = draw_rows(len(examples), options.bagging, fitting.seed)
            fitting = replace(fitting, examples=fitting.examples[drawn])
        shift = np.zeros(fitting.outputs)
        if balanced:
            rebalanced, shift = rebalance(fitting.examples, truth, options, fitting.seed)
            fitting = replace(fitting, examples=rebalanced, watch=fitting.watch and _tilted(fitting.watch, shift))
        return {"model": model.fit(fitting), "shift": shift}

    targets = range(len(truth.targets) if apart else 1)
    state["fits"] = [[fit(draw, target) for target in targets] for draw in range(options.seeds)]
    if watch is not None:
        curves = [one["model"].pop("curve") for draw in state["fits"] for one in draw]
        longest = max(map(len, curves))
        state["curve"] = np.mean([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], axis=0)
    return state


def draw_rows(count: int, share: float, seed: int) -> Array | slice:
    return sample_rows(count, max(round(count * share), 2), seed)


def truncate(model: Model, state: State, rounds: int) -> State:
    fits = [[{**one, "model": model.truncate(one["model"], rounds)} for one in draw] for draw in state["fits"]]
    return {**state, "fits": fits}


def infer(model: Model, state: State, matrix: Matrix, truth: Truth, loss: Loss, threads: int = 1) -> Array:
    """(row, output) in natural units. `truth` says only what the task is."""
    bare = replace(matrix, offset=None)
    per_draw = [
        np.hstack([model.predict(one["model"], bare, threads).reshape(len(matrix), -1) + one["shift"] for one in draw])
        for draw in state["fits"]
    ]
    margins = np.asarray(np.mean(per_draw, axis=0, dtype=np.float64))
    if matrix.offset is not None:
        margins += model_margins(state, truth, loss, matrix.offset)
    if not np.isfinite(margins).all():
        raise ValueError("its predictions are not all finite")
    if truth.probabilistic:
        return from_margins(truth, margins)
    return from_space(loss, TRANSFORMS[state["transform"]][1](margins * state["scale"] + state["centre"]))


def model_margins(state: State, truth: Truth, loss: Loss, outputs: Array) -> Array:
    if truth.probabilistic:
        return to_margins(truth, outputs)
    if state["transform"] in ("log1p", "sqrt"):
        outputs = np.maximum(outputs, 0)  # a parent may stray below zero
    return np.asarray((TRANSFORMS[state["transform"]][0](to_space(loss, outputs)) - state["centre"]) / state["scale"])


def _examples(state: State, matrix: Matrix, truth: Truth, loss: Loss, options: TrainingOptions) -> Examples:
    if matrix.offset is not None:
        matrix = replace(matrix, offset=model_margins(state, truth, loss, matrix.offset))
    labels = truth.labels if truth.probabilistic else model_margins(state, truth, loss, truth.labels)
    factors = [] if truth.weights is None else [truth.weights]
    if loss == "relative":
        sizes = np.abs(truth.labels).mean(axis=1)
        factors.append(1 / np.maximum(sizes, 1e-3 * sizes.mean() + 1e-12))
    if options.outliers:
        factors.append(np.where(outlying(truth.labels, options.outliers), options.outlier_weight, 1.0))
    if not factors:
        return Examples(matrix, labels, None, truth.queries)
    weights = np.prod(factors, axis=0)
    if not weights.any():
        raise UserError("No rows are left to fit on: weights or the outlier rule give them all a weight of zero.")
    examples = Examples(matrix, labels, weights / weights[weights > 0].mean(), truth.queries)
    return examples if weights.all() else examples[np.flatnonzero(weights)]


def _tilted(watched: Examples, shift: Array) -> Examples:
    """A rebalanced model predicts for the tilted prior, so its loss is watched under that prior too."""
    factors = np.exp(-(np.append(0.0, shift) if len(shift) == 1 else shift))[watched.labels[:, 0].astype(np.intp)]
    return replace(watched, weights=factors * (1 if watched.weights is None else watched.weights))
