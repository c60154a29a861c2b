"""Margins from the probabilities, scores or numbers that a user's model returns."""

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Examples, Fitting, State

LEAST_CHANCE = 1e-6


def describe_task(fitting: Fitting, examples: Examples) -> tuple[State, Array]:
    """What `predict` must know of the task, and the (row,) labels."""
    classifying = fitting.objective in ("binary", "multiclass")
    labels = examples.labels[:, 0].astype(np.int64 if classifying else np.float64)
    classes = np.unique(labels) if classifying else np.zeros(0, dtype=np.int64)
    return {"objective": fitting.objective, "outputs": fitting.outputs, "classes": classes}, labels


def from_outputs(state: State, outputs: Array) -> Array:
    """Margins from numbers, from (row,) chances of the positive class, or from (row, class) chances."""
    if not len(state["classes"]):
        return np.asarray(outputs, dtype=np.float64).reshape(len(outputs), 1)
    chances = np.column_stack([1 - outputs, outputs]) if outputs.ndim == 1 else outputs
    return from_scores(state, np.log(np.clip(chances, LEAST_CHANCE, 1), dtype=np.float64))


def from_scores(state: State, scores: Array) -> Array:
    """Margins for every class, from logits for all classes or for those that the fit saw."""
    scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    count = max(state["outputs"], 2)
    logits = np.repeat(scores.max(axis=1, keepdims=True) + np.log(LEAST_CHANCE), count, axis=1)
    logits[:, slice(None) if scores.shape[1] == count else state["classes"]] = scores
    return np.diff(logits, axis=1) if state["objective"] == "binary" else logits
