"""ROC and precision-recall curves, the top N, the threshold sweep, the confusion matrix and calibration."""

from typing import Any

import numpy as np

from oofstack.analysis.evidence import Evidence
from oofstack.competition.arrays import Array
from oofstack.competition.formulas import auc, average_precision, confusions
from oofstack.competition.metrics import BUILT_IN
from oofstack.competition.truth import Truth

MOST_CURVES, POINTS = 8, 80
MOST_VALUES = 120_000


def class_curves(evidence: Evidence) -> list[dict[str, Any]]:
    """For each target, or each of the commonest classes against the rest. Folds are pooled."""
    whole = evidence.contest.truth
    if not whole.probabilistic:
        return []
    rows = evidence.sample(MOST_VALUES // min(len(whole.outputs), MOST_CURVES))
    truth, outputs = whole[rows], evidence.outputs[rows]
    positives = truth.dense
    weights = np.ones(len(truth)) if truth.weights is None else truth.weights
    shares = weights @ positives / weights.sum()
    shown = [index for index in np.argsort(-shares, kind="stable") if 1e-12 < shares[index] < 1 - 1e-12][:MOST_CURVES]
    scale = len(evidence.scored) / len(rows)
    return [
        {"name": truth.outputs[index], **_one_class(positives[:, index], outputs[:, index], weights, scale)}
        for index in sorted(shown)
    ]


def confusion(evidence: Evidence) -> dict[str, Any] | None:
    """Of the submitted labels, or where the submission holds none, of the likeliest class. Targets are pooled."""
    contest, rows = evidence.contest, evidence.scored
    if not contest.truth.classes:
        return None
    truth = contest.truth[rows]
    submitted = contest.metric.takes == "label"
    labels = evidence.answers[rows] if submitted else BUILT_IN["accuracy"].answers(truth, evidence.outputs[rows])
    tables = confusions(truth, labels)
    table = tables.sum(axis=0)
    accuracy, majority = np.trace(table) / table.sum(), tables.sum(axis=2).max(axis=1).sum() / table.sum()
    # Only rows that are not given the majority's label can make the two differ, so they set the size of chance.
    dissent = 1 - tables.sum(axis=1).max(axis=1).sum() / table.sum()
    return {
        "classes": list(truth.classes),
        "counts": table,
        "accuracy": accuracy,
        "majority": majority,
        "majority_class": truth.classes[table.sum(axis=1).argmax()],
        "beats_majority": accuracy - majority > np.sqrt(max(dissent, 1e-12) / labels.size),
    }


def _one_class(positive: Array, scores: Array, weights: Array, scale: float) -> dict[str, Any]:
    """`scale` is how many rows each of these stands for."""
    order = np.argsort(-scores, kind="stable")
    positive, scores, weights = positive[order], scores[order], weights[order]
    hits, taken = np.cumsum(positive * weights), np.maximum(np.cumsum(weights), 1e-300)
    precision, recall = hits / taken, hits / hits[-1]
    # Points are spread over the rows and over the positives, so that a rare class is drawn in as much detail.
    steps = np.linspace(0, 1, POINTS // 2)
    picks = np.append(np.searchsorted(recall, steps), steps * (len(scores) - 1)).astype(np.intp)
    ends = np.unique(np.searchsorted(-scores, -scores[picks], side="right") - 1)  # tied rows go together
    tops = sorted({max(round(share * len(scores)), 1) for share in (0.01, 0.05, 0.1, 0.2, 0.5)})
    truth = Truth("binary", positive[:, None], weights=weights)
    return {
        "auc": auc(truth, scores[:, None]),
        "average_precision": average_precision(truth, scores[:, None]),
        "threshold": scores[ends],
        "false_positive_rate": (taken - hits)[ends] / (taken[-1] - hits[-1]),
        "recall": recall[ends],
        "precision": precision[ends],
        "f1": 2 * hits[ends] / (taken[ends] + hits[-1]),
        "top": [{"n": round(n * scale), "precision": precision[n - 1], "recall": recall[n - 1]} for n in tops],
        "calibration": _calibration(positive, scores, weights),
    }


def _calibration(positive: Array, falling: Array, weights: Array) -> dict[str, Array]:
    """The predicted and observed rates in up to ten bins of equal rows."""
    count = int(np.clip(len(falling) // 30, 1, 10))
    codes = np.searchsorted(-falling, -falling) * count // len(falling)
    totals = np.bincount(codes, weights)
    rates = {"predicted": falling, "observed": positive}
    return {name: np.bincount(codes, weights * rate)[totals > 0] / totals[totals > 0] for name, rate in rates.items()}
