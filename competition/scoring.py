"""Scores over a fold plan, with their uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold
from oofstack.competition.metrics import Metric
from oofstack.competition.truth import Truth


@dataclass(frozen=True)
class Score:
    score: float
    stderr: float
    folds: tuple[float, ...]
    """NaN for a fold that cannot be scored alone."""


def cross_validated(metric: Metric, truth: Truth, folds: Sequence[Fold], answers: Array) -> Score:
    """Score out-of-fold `answers` (repeat, row, column).

    Metrics of order are averaged over folds, since each fold's model has a scale of its own, and pooling would
    count that against it. Other metrics pool each repeat's rows. The error is that of a mean of one repeat's folds:
    more repeats reuse the same rows, so they do not shrink it.
    """
    per_fold = np.array([metric.score(truth[fold.valid], answers[fold.repeat, fold.valid]) for fold in folds])
    scored = per_fold[np.isfinite(per_fold)]
    repeats = sorted({fold.repeat for fold in folds})
    if metric.takes == "score" and len(scored):
        score = scored.mean()
    else:
        pools = {repeat: np.concatenate([fold.valid for fold in folds if fold.repeat == repeat]) for repeat in repeats}
        score = np.mean([metric.score(truth[rows], answers[repeat, rows]) for repeat, rows in pools.items()])
    stderr = scored.std(ddof=1) / np.sqrt(len(scored) / len(repeats)) if len(scored) > 1 else np.nan
    return Score(float(score), float(stderr), tuple(per_fold.tolist()))


def score_outputs(metric: Metric, truth: Truth, folds: Sequence[Fold], outputs: Array) -> Score:
    return cross_validated(metric, truth, folds, plain_answers(metric, truth, outputs))


def plain_answers(metric: Metric, truth: Truth, outputs: Array) -> Array:
    """Out-of-fold `outputs` (repeat, row, output) under the metric's plain rule."""
    return np.stack([metric.answers(truth, np.nan_to_num(one)) for one in outputs])


def paired_stderr(differences: Array, folds: Sequence[Fold]) -> float:
    """The standard error of the mean of per-fold `differences`. NaN with fewer than two folds that have one."""
    known = differences[np.isfinite(differences)]
    return float(np.sqrt(known.var(ddof=1) * variance_share(len(known), folds))) if len(known) > 1 else float("nan")


def variance_share(count: int, folds: Sequence[Fold]) -> float:
    """The share of one fold's variance that is left in the mean of `count`, by Nadeau and Bengio's correction."""
    return 1 / count + sum(len(fold.valid) for fold in folds) / max(sum(len(fold.fit) for fold in folds), 1)
