"""The smooth losses that stand behind metrics: what models train on, and the space in which outputs are averaged."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth

Loss: TypeAlias = Literal["log", "squared", "squared_log", "absolute", "relative", "ranking"]

EPSILON = 1e-15


def to_space(loss: Loss, outputs: Array) -> Array:
    """Outputs or labels in the space where the loss is an ordinary distance: logs for RMSLE."""
    return np.log1p(np.maximum(outputs, 0.0)) if loss == "squared_log" else outputs


def from_space(loss: Loss, values: Array) -> Array:
    return np.expm1(np.clip(values, 0.0, 700.0)) if loss == "squared_log" else values


def working_truth(loss: Loss, truth: Truth) -> Truth:
    """The truth that models and supervised blocks learn from."""
    return replace(truth, labels=to_space(loss, truth.labels))


def to_margins(truth: Truth, outputs: Array) -> Array:
    """Logits of probabilities; numbers pass through. The last axis is the output."""
    if not truth.probabilistic:
        return outputs
    clipped = np.clip(np.asarray(outputs, dtype=np.float64), EPSILON, 1 - EPSILON)
    return np.asarray(np.log(clipped) - (np.log1p(-clipped) if truth.task == "binary" else 0.0))


def from_margins(truth: Truth, margins: Array) -> Array:
    margins = np.asarray(margins, dtype=np.float64)
    if truth.task == "binary":
        return np.asarray(1 / (1 + np.exp(-np.clip(margins, -700, 700))))
    if truth.task == "multiclass":
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
    return margins


def row_losses(loss: Loss, truth: Truth, outputs: Array) -> Array:
    """(row,): each row's loss, averaged over targets and not yet weighted."""
    outputs = np.asarray(outputs, dtype=np.float64)
    if loss == "log" and truth.task == "multiclass":
        return np.asarray(-np.log(np.clip(outputs[np.arange(len(truth)), truth.codes], EPSILON, 1)))
    if loss == "log":
        given = np.where(truth.labels == 1, outputs, 1 - outputs)
        return np.asarray(-np.log(np.clip(given, EPSILON, 1)).mean(axis=1))
    errors = np.abs(to_space(loss, outputs) - to_space(loss, truth.dense))
    if loss == "relative":
        errors = errors / np.maximum(np.abs(truth.labels), np.finfo(np.float64).eps)
    return np.asarray((errors if loss in ("absolute", "relative") else errors**2).mean(axis=1))
